//! What a session records of the tools and steps that change the world.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// One run of a tool or [`step`](crate::step) that is not `read_only`. It stays on record with its
/// session, whatever becomes of its turn.
///
/// ```
/// # use callspec::prelude::*;
/// use callspec::EffectOutcome;
///
/// let runner: Runner = Runner::flow(async |_| {
///     step("charge", async { Ok(15) }).await?;
///     Err(Error::other("the warehouse is away"))
/// });
/// # callspec::block_on(async move {
/// runner.run("chat-7", "Buy it.").await.unwrap_err();
///
/// let effects = runner.uncommitted_effects("chat-7").await?;
/// assert_eq!(effects[0].name, "charge");
/// assert_eq!(effects[0].outcome, EffectOutcome::Finished("15".into()));
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Effect {
    /// Whether it is a tool or a step.
    pub kind: EffectKind,
    /// The tool's or step's name.
    pub name: String,
    /// A tool's arguments or a step's input, as JSON text.
    pub input: String,
    /// The [key](crate::Scope::idempotency_key) that it ran under.
    pub idempotency_key: String,
    /// When it started.
    pub started_at: SystemTime,
    /// What became of it.
    pub outcome: EffectOutcome,
    /// The [id](crate::Event::turn) of its turn's first run.
    pub turn: Option<Uuid>,
    /// Whether it is a tool that the history would not show even if its turn had committed, as in a
    /// phase or a sub-agent.
    pub is_scratch: bool,
}

/// What an [`Effect`] ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EffectKind {
    /// A tool that a model called.
    Tool,
    /// A [`step`](crate::step), or a call across the mesh.
    Step,
}

/// What became of an [`Effect`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EffectOutcome {
    /// It returned this: a tool's text, or a step's value as JSON.
    Finished(String),
    /// It returned an error, perhaps after it had changed something.
    Failed,
    /// It is still running, or was cut short.
    Unknown,
}

impl Effect {
    /// For runners: an effect whose outcome is not known yet.
    pub fn new(
        kind: EffectKind,
        name: impl Into<String>,
        input: impl Into<String>,
        idempotency_key: impl Into<String>,
        started_at: SystemTime,
    ) -> Self {
        Self {
            kind,
            name: name.into(),
            input: input.into(),
            idempotency_key: idempotency_key.into(),
            started_at,
            outcome: EffectOutcome::Unknown,
            turn: None,
            is_scratch: false,
        }
    }
}

/// A time as a model is told it, such as `Tue, 05 Jan 2027 18:00:00 GMT`.
pub(crate) fn describe_time(time: SystemTime) -> String {
    // The formatter panics past the year 9999, and a stored time may be anything.
    const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);
    httpdate::fmt_http_date(time.clamp(UNIX_EPOCH, UNIX_EPOCH + END_OF_9999))
}
