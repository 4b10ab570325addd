//! A flow's own side effects.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::to_raw_value;

use crate::budget::Meter;
use crate::error::codec::ErrorCodec;
use crate::error::id::ErrorId;
use crate::question::{check_fit, read_answer};
use crate::scope::{Conversation, Frame};
use crate::turn_context::{Clearance, Ending, Operation, OperationKind, Output, Start, Work};
use crate::{BoxFuture, Budget, Error, Result, Scope};

/// Runs `body` once in a turn, however often the turn is resumed: for a flow's own side effects,
/// clocks and random values. Later runs get its result from the journal. As in a tool, calls inside
/// it see no conversation.
///
/// Unless it is [`read_only`](FlowStep::read_only) it is an [effect](crate::Effect). If its turn
/// does not commit and the same message comes again, it gives its recorded result then too.
///
/// ```
/// # use callspec::prelude::*;
/// async fn confirm(clerk: Agent, message: String) -> Result<String> {
///     let answer = clerk.call(message).await?;
///     step("send", send_mail(&answer)).input(&answer).await?;
///     Ok(answer)
/// }
/// # async fn send_mail(_: &str) -> Result<()> { Ok(()) }
/// ```
pub fn step<'a, T, F>(name: impl Into<String>, body: F) -> FlowStep<'a, T>
where
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'a>,
{
    FlowStep {
        name: name.into(),
        input: Ok("null".into()),
        is_repeatable: false,
        is_read_only: false,
        needs_approval: false,
        error_codec: None,
        body: Box::pin(body.into_future()),
    }
}

/// A step that has not run. See [`step`].
#[must_use = "a step does nothing until it is awaited"]
pub struct FlowStep<'a, T> {
    name: String,
    input: serde_json::Result<String>,
    is_repeatable: bool,
    is_read_only: bool,
    needs_approval: bool,
    error_codec: Option<ErrorCodec>,
    body: BoxFuture<'a, Result<T>>,
}

impl<T> FlowStep<'_, T> {
    /// Lets it run again if it began and never ended. Without this the turn then pauses, for a
    /// person to decide.
    pub fn repeatable(mut self) -> Self {
        self.is_repeatable = true;
        self
    }

    /// Says that it changes nothing outside its turn, as with a clock or a query. It is then
    /// [`repeatable`](FlowStep::repeatable), and no [effect](crate::Effect).
    pub fn read_only(mut self) -> Self {
        self.is_read_only = true;
        self.repeatable()
    }

    /// Pauses the turn until a person has approved the step and its [`input`](FlowStep::input). If
    /// they reject it, it fails with [`Error::Declined`].
    pub fn needs_approval(mut self) -> Self {
        self.needs_approval = true;
        self
    }

    /// Has the journal keep an error of this type whole. If the flow catches one and is resumed,
    /// [`downcast_ref`](Error::downcast_ref) then finds it again.
    pub fn error_type<E>(mut self) -> Self
    where
        E: std::error::Error + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        self.error_codec = Some(ErrorCodec::of::<E>());
        self
    }

    /// What the step acts on. If that differs when the turn is resumed, the turn fails as diverged.
    pub fn input(mut self, input: &impl Serialize) -> Self {
        self.input = serde_json::to_value(input).map(|mut json| {
            // A hash map's order differs between processes.
            json.sort_all_objects();
            json.to_string()
        });
        self
    }
}

impl<'a, T: Serialize + DeserializeOwned + Send + 'a> IntoFuture for FlowStep<'a, T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'a, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut frame = Scope::inherited_frame()?;
            let input = self.input.map_err(Error::other)?;
            frame.conversation = Conversation::Hidden(frame.visible_history());
            let begun = frame
                .turn
                .as_ref()
                .and_then(|turn| turn.begin(OperationKind::Step, &self.name));
            let (Some(turn), Some(operation)) = (&frame.turn, begun) else {
                if self.needs_approval {
                    return Err(Error::cannot_pause());
                }
                return Scope::from(frame).enter(self.body).await;
            };
            turn.check_alive().await?;
            let work = Work {
                input: &input,
                is_repeatable: self.is_repeatable,
                needs_approval: self.needs_approval,
                fits: check_fit::<T>,
                is_effect: !self.is_read_only,
                tool: None,
            };
            match operation.clear(work).await {
                Clearance::Granted | Clearance::GrantedWith { .. } => {
                    run_once(frame, &*operation, self.body, self.error_codec).await
                }
                Clearance::Rejected(reason) | Clearance::LeftInDoubt(reason) => {
                    Err(Error::Declined(reason))
                }
                Clearance::Answered(given) => read_answer(&given),
            }
        })
    }
}

async fn run_once<T: Serialize + DeserializeOwned>(
    mut frame: Frame,
    operation: &dyn Operation,
    body: BoxFuture<'_, Result<T>>,
    error_codec: Option<ErrorCodec>,
) -> Result<T> {
    let meter = Meter::for_work(Budget::new(), frame.meter.take());
    let context = match operation.start().await {
        Start::Run(context) => context,
        Start::Replay { mut result, usage } => {
            if let (Err(error), Some(codec)) = (&mut *result, error_codec) {
                codec.decode(error);
            }
            meter.record_replayed(usage);
            return Ok(read_recorded(Some((*result)?), operation).await);
        }
        Start::Recalled { output, .. } => {
            return Ok(read_recorded(output.map(|output| *output), operation).await);
        }
    };
    frame.turn = Some(context);
    frame.meter = Some(meter.clone());
    let mut result = Scope::from(frame)
        .enter(body)
        .await
        .map_err(ErrorId::attach);
    if let (Err(error), Some(codec)) = (&mut result, error_codec) {
        codec.encode(error);
    }
    let ending = match &result {
        Ok(value) => Ending::Output(Output::Value(to_raw_value(value).map_err(Error::other)?)),
        Err(error) => Ending::Failed(error),
    };
    operation.finish(ending, meter.usage_with_replays()).await;
    result
}

async fn read_recorded<T: DeserializeOwned>(
    output: Option<Output>,
    operation: &dyn Operation,
) -> T {
    if let Some(Output::Value(json)) = output
        && let Ok(value) = serde_json::from_str(json.get())
    {
        return value;
    }
    match operation.diverge("gave another type before").await {}
}

impl<T> fmt::Debug for FlowStep<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FlowStep").field(&self.name).finish()
    }
}
