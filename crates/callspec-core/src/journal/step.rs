//! What a flow itself puts in the journal: its own effects, and questions for the person.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Choice, Clearance, Input, Need, Operation, Output};
use crate::scope::{Frame, Place};
use crate::{BoxFuture, Error, Result, Scope};

/// Runs `body` once in a turn, however often the turn is resumed: for a flow's own side effects, clocks and random
/// values. Later runs get its result from the journal. As in a tool, calls inside it see no conversation.
pub fn step<'a, T, F>(name: impl Into<String>, body: F) -> FlowStep<'a, T>
where
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'a>,
{
    FlowStep {
        name: name.into(),
        input: Ok("null".into()),
        repeatable: false,
        needs_approval: false,
        body: Box::pin(body.into_future()),
    }
}

/// A step that has not run. See [`step`].
#[must_use = "a step does nothing until it is awaited"]
pub struct FlowStep<'a, T> {
    name: String,
    input: serde_json::Result<String>,
    repeatable: bool,
    needs_approval: bool,
    body: BoxFuture<'a, Result<T>>,
}

impl<T> FlowStep<'_, T> {
    /// Lets it run again if it began and never ended. Without this the turn then pauses, for a person to decide.
    pub fn repeatable(self) -> Self {
        Self {
            repeatable: true,
            ..self
        }
    }

    /// Pauses the turn until a person has approved the step and its [`input`](FlowStep::input). If they reject it, it
    /// fails with [`Error::Declined`].
    pub fn needs_approval(self) -> Self {
        Self {
            needs_approval: true,
            ..self
        }
    }

    /// What the step acts on. If that differs when the turn is resumed, the turn fails as diverged.
    pub fn input(self, input: &impl Serialize) -> Self {
        // A hash map's order differs between processes.
        let sorted = serde_json::to_value(input).map(|mut json| {
            json.sort_all_objects();
            json.to_string()
        });
        Self {
            input: sorted,
            ..self
        }
    }
}

impl<'a, T: Serialize + DeserializeOwned + Send + 'a> IntoFuture for FlowStep<'a, T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'a, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (outer, input) = (
                Scope::current_frame(true)?,
                self.input.map_err(Error::other)?,
            );
            let scope = Frame {
                place: Place::Call(outer.place.view()),
                ..outer
            }
            .into_scope();
            let Some(mut operation) =
                Operation::new(&scope, "step", &self.name, || Input::Text(input.clone()))
            else {
                return if self.needs_approval {
                    Err(Operation::cannot_pause())
                } else {
                    scope.enter(self.body).await
                };
            };
            operation.check_alive().await?;
            match operation
                .clear(&input, self.repeatable, self.needs_approval, |given| {
                    read::<T>(given).map(drop)
                })
                .await
            {
                Clearance::Run => {}
                Clearance::Rejected(reason) => return Err(Error::Declined(reason)),
                Clearance::Answered(given) => return read(&given),
                Clearance::Replay(Output::Failed(failure)) => return Err(failure.into_error()),
                Clearance::Replay(Output::Value(json))
                    if let Ok(value) = serde_json::from_str(json.get()) =>
                {
                    return Ok(value);
                }
                Clearance::Replay(_) => return operation.diverge("gave another type before").await,
            }
            let result = operation.begin(&scope).await.enter(self.body).await;
            match result.map(|value| (serde_json::value::to_raw_value(&value), value)) {
                Ok((Ok(json), value)) => {
                    operation.finish(Output::Value(json)).await;
                    Ok(value)
                }
                Ok((Err(unwritable), _)) => Err(Error::other(unwritable)),
                Err(error) => {
                    operation.fail(&error, true).await;
                    Err(error)
                }
            }
        })
    }
}

/// Asks the person for a `T`. The turn pauses here, and goes on when it is [resumed](crate::Runner::resume) with an
/// answer. If the person rejects the question, it fails with [`Error::Declined`].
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
    pub fn data(self, data: impl Into<Value>) -> Self {
        Self {
            data: data.into(),
            ..self
        }
    }
}

impl<T: DeserializeOwned + JsonSchema + 'static> IntoFuture for Question<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { text, data, .. } = self;
        Box::pin(async move {
            let scope = Scope::current_frame(true)?.into_scope();
            let operation = Operation::new(&scope, "question", "", || {
                Input::Text(format!("{text}{data}"))
            });
            let need = Need::Question {
                text,
                schema: crate::schema::generate::<T>(),
                data,
            };
            match operation
                .ok_or_else(Operation::cannot_pause)?
                .wait(need, |given| read::<T>(given).map(drop))
                .await
            {
                Choice::Answer(given) => read(&given),
                Choice::Reject(reason) => Err(Error::Declined(reason)),
                Choice::Approve => read(&true.into()),
            }
        })
    }
}

fn read<T: DeserializeOwned>(given: &Value) -> Result<T> {
    T::deserialize(given)
        .map_err(|mistake| Error::BadDecision(format!("the answer does not fit: {mistake}")))
}

impl<T> fmt::Debug for FlowStep<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FlowStep").field(&self.name).finish()
    }
}

impl<T> fmt::Debug for Question<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Question").field(&self.text).finish()
    }
}
