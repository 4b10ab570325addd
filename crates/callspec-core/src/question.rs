//! Questions for the person.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::turn_context::{Clearance, OperationKind};
use crate::{BoxFuture, Error, Need, Result, Schema, Scope, schema};

/// Asks the person for a `T`. The turn pauses here, and goes on when its runner resumes it with an
/// answer. If the person rejects the question, it fails with [`Error::Declined`].
///
/// ```
/// # use callspec::prelude::*;
/// # callspec::block_on(async move {
/// let runner = Runner::flow(async |_| Ok(ask::<u32>("How many?").await? * 2));
/// runner.run("chat-7", "Order some.").or_pause().await?;
///
/// let pause = runner.paused("chat-7").await?.expect("it waits for the answer");
/// let answer = Decision::answer(&pause.waiting[0].id, 21);
/// assert_eq!(runner.resume("chat-7", [answer]).await?.output, 42);
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
pub fn ask<T>(question: impl Into<String>) -> Question<T> {
    Question {
        text: question.into(),
        data: Value::Null,
        answer: PhantomData,
    }
}

/// A question that has not been put. See [`ask`].
#[must_use = "a question does nothing until it is awaited"]
pub struct Question<T> {
    text: String,
    data: Value,
    answer: PhantomData<fn() -> T>,
}

impl<T> Question<T> {
    /// Attaches data for whoever shows the question.
    pub fn data(mut self, data: impl Into<Value>) -> Self {
        self.data = data.into();
        self
    }
}

impl<T: DeserializeOwned + JsonSchema + 'static> IntoFuture for Question<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let turn = Scope::inherited_frame()?.turn;
            let operation = turn.and_then(|turn| turn.begin(OperationKind::Question, ""));
            let operation = operation.ok_or_else(Error::cannot_pause)?;
            let fields = Schema::of::<T>()
                .fields()
                .into_iter()
                .map(str::to_owned)
                .collect();
            let question = Need::Question {
                text: self.text,
                schema: schema::generate::<T>(),
                fields,
                data: self.data,
            };
            match operation.ask(question, check_fit::<T>).await {
                Clearance::Answered(given) => read_answer(&given),
                Clearance::Rejected(reason) | Clearance::LeftInDoubt(reason) => {
                    Err(Error::Declined(reason))
                }
                Clearance::Granted | Clearance::GrantedWith { .. } => read_answer(&true.into()),
            }
        })
    }
}

impl<T> fmt::Debug for Question<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Question").field(&self.text).finish()
    }
}

pub(crate) fn read_answer<T: DeserializeOwned>(given: &Value) -> Result<T> {
    T::deserialize(given)
        .map_err(|mistake| Error::BadDecision(format!("the answer does not fit: {mistake}")))
}

pub(crate) fn check_fit<T: DeserializeOwned>(given: &Value) -> Result<()> {
    read_answer::<T>(given).map(drop)
}
