//! The one error type, and what its variants carry.

pub(crate) mod codec;
mod convert;
mod downcasts;
pub(crate) mod id;
mod provider;
pub(crate) mod recorded;

use std::any::Any;
use std::fmt;
use std::time::Duration;

pub use callspec_util::{BoxError, ConfigError};
pub use convert::ApplicationError;
use downcasts::DowncastWatch;
use id::{ErrorId, Identified};
pub use provider::{ProviderError, ProviderErrorKind};
use serde::{Deserialize, Serialize};

use crate::prices::to_dollars;
use crate::{History, Pause, Usage};

/// A result whose error is [`Error`] unless said otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed. [`fault`](Error::fault) says whose fault it was, and
/// [`is_retryable`](Error::is_retryable) whether to try again. The message includes its cause.
///
/// A turn that returns an error has added nothing to the history, except with
/// [`Stopped`](Error::Stopped) and perhaps [`CommitUnknown`](Error::CommitUnknown). Its
/// [effects](crate::Effect) stay on record.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::fail("overloaded")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let clerk = agent("Clerk").build()?;
/// # callspec::block_on(async move {
/// let error = clerk.call("Hi").await.unwrap_err();
/// assert_eq!(error.code(), "provider");
/// assert!(error.is_retryable());
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The program's set-up cannot work. The message names the fix.
    Config(String),
    /// A value from outside the program was refused.
    Input(String),
    /// The provider could not be reached, refused the request or broke off.
    Provider(Box<ProviderError>),
    /// The reply hit the output limit.
    Truncated(Box<Partial>),
    /// The model or its filter declined to answer.
    Refused(Box<Partial>),
    /// The call used all its model requests without an answer.
    MaxTurns(Box<Partial>),
    /// The answer did not fit the output type or pass a validator, even after the model was shown
    /// its mistake.
    InvalidOutput(Box<Partial>),
    /// A tool failed, panicked or timed out.
    Tool(Box<ToolFailure>),
    /// A guardrail rejected the input or the output.
    Guardrail(Box<Rejection>),
    /// A [`Budget`](crate::Budget) ran out.
    Budget(Limit),
    /// The turn tried to hand off more often than this.
    HandoffLimit(u32),
    /// Another turn holds the session, in this process or another.
    SessionBusy,
    /// The session waits for a person, and the runner or turn was set to `keep_pause`.
    SessionPaused,
    /// The session was [moved](crate::store::SessionStoreExt::move_to) to another store.
    SessionMoved,
    /// The session has no detached turn that is running, so a steering message is too late.
    NotRunning,
    /// The runner is shutting down, and takes no more turns.
    ShuttingDown,
    /// A turn tried to start a turn on its own session.
    ReentrantTurn,
    /// The session belongs to someone else.
    NotOwner,
    /// The turn no longer holds its session.
    LeaseLost,
    /// A write expected another version of the session.
    Conflict,
    /// The store failed.
    Store(Box<StoreError>),
    /// The store went away during the commit and stayed away: the turn is saved whole or not at
    /// all.
    CommitUnknown(Box<Error>),
    /// The turn ran longer than this.
    Timeout(Duration),
    /// The turn was stopped. The message and the answer so far were saved, unless it was still
    /// waiting in line or for its input guardrails, or its message is long and no model had begun
    /// to reply.
    Stopped,
    /// The turn waits for a person, and its caller did not expect that: see `Turn::or_pause`.
    /// A flow never sees this of its own turn.
    Paused(Box<Pause>),
    /// A person's decision was refused, and what the turn waits for is unchanged.
    BadDecision(String),
    /// The person rejected a question or a step, for this reason.
    Declined(String),
    /// A resumed flow did not do what its journal says it did. The message names the place.
    Diverged(String),
    /// There is nothing to resume, for this reason.
    NotResumable(&'static str),
    /// The flow or one of its tasks panicked with this message.
    Panicked(String),
    /// The application's own error: see [`Error::other`].
    Other(BoxError),
}

/// Whose fault an [`Error`] was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The program: its set-up, flow or tools.
    Application,
    /// Whoever sent this message.
    Caller,
    /// The model's answer.
    Model,
    /// The provider or the network on the way to it.
    Provider,
    /// The session store.
    Store,
    /// Nobody: a limit did its job.
    Limit,
}

impl Error {
    /// Wraps the application's own error. [`downcast_ref`](Error::downcast_ref) gets it back.
    pub fn other(error: impl Into<BoxError>) -> Self {
        error
            .into()
            .downcast::<Error>()
            .map_or_else(Error::Other, |error| *error)
    }

    /// The cause, if it is an `E`: one given to [`Error::other`], or a tool's or a store's error.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match self {
            Error::Other(cause) => match cause.downcast_ref::<Identified>() {
                Some(identified) => identified.downcasts.report(identified.cause.downcast_ref()),
                None => cause.downcast_ref(),
            },
            Error::Tool(failure) => failure.downcasts.report(failure.cause.downcast_ref()),
            Error::Store(failure) => failure.cause.downcast_ref(),
            _ => None,
        }
    }

    /// What had arrived when the reply was cut off, refused, invalid or over the step limit.
    pub fn partial(&self) -> Option<&Partial> {
        match self {
            Error::Truncated(p)
            | Error::Refused(p)
            | Error::MaxTurns(p)
            | Error::InvalidOutput(p) => Some(p),
            _ => None,
        }
    }

    /// Whose fault it was.
    pub fn fault(&self) -> Fault {
        use Error::*;
        match self {
            Config(_) | Tool(_) | ReentrantTurn | Diverged(_) | Panicked(_) | Other(_) => {
                Fault::Application
            }
            Input(_) | NotOwner | SessionBusy | SessionPaused | SessionMoved | NotRunning
            | Conflict | Stopped | BadDecision(_) | Declined(_) | NotResumable(_) => Fault::Caller,
            Truncated(_) | Refused(_) | InvalidOutput(_) => Fault::Model,
            Provider(error) => match error.kind {
                ProviderErrorKind::Rejected => Fault::Application,
                ProviderErrorKind::ModelMistake => Fault::Model,
                ProviderErrorKind::ContextOverflow => Fault::Limit,
                _ => Fault::Provider,
            },
            LeaseLost | Store(_) | CommitUnknown(_) => Fault::Store,
            MaxTurns(_) | Guardrail(_) | Budget(_) | HandoffLimit(_) | Timeout(_) | Paused(_)
            | ShuttingDown => Fault::Limit,
        }
    }

    /// Whether the same request may well succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Error::Provider(error) => {
                matches!(
                    error.kind,
                    ProviderErrorKind::Unavailable | ProviderErrorKind::ModelMistake
                )
            }
            Error::Store(error) => error.transient,
            Error::SessionBusy
            | Error::ShuttingDown
            | Error::LeaseLost
            | Error::Conflict
            | Error::Timeout(_)
            | Error::InvalidOutput(_) => true,
            _ => false,
        }
    }

    /// A short, stable name for the variant, free of anyone's text: for metrics and spans.
    pub fn code(&self) -> &'static str {
        match self {
            Error::Config(_) => "config",
            Error::Input(_) => "input",
            Error::Provider(_) => "provider",
            Error::Truncated(_) => "truncated",
            Error::Refused(_) => "refused",
            Error::MaxTurns(_) => "max_turns",
            Error::InvalidOutput(_) => "invalid_output",
            Error::Tool(_) => "tool",
            Error::Guardrail(_) => "guardrail",
            Error::Budget(_) => "budget",
            Error::HandoffLimit(_) => "handoff_limit",
            Error::SessionBusy => "session_busy",
            Error::SessionPaused => "session_paused",
            Error::SessionMoved => "session_moved",
            Error::NotRunning => "not_running",
            Error::ShuttingDown => "shutting_down",
            Error::ReentrantTurn => "reentrant_turn",
            Error::NotOwner => "not_owner",
            Error::LeaseLost => "lease_lost",
            Error::Conflict => "conflict",
            Error::Store(_) => "store",
            Error::CommitUnknown(_) => "commit_unknown",
            Error::Timeout(_) => "timeout",
            Error::Stopped => "stopped",
            Error::Paused(_) => "paused",
            Error::BadDecision(_) => "bad_decision",
            Error::Declined(_) => "declined",
            Error::Diverged(_) => "diverged",
            Error::NotResumable(_) => "not_resumable",
            Error::Panicked(_) => "panicked",
            Error::Other(_) => "other",
        }
    }

    pub(crate) fn cannot_pause() -> Self {
        Error::Config(
            "waiting for a person needs a turn to pause: run this through a `Runner` with a store"
                .into(),
        )
    }

    /// The error for a panic that was caught.
    pub fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Error::Panicked(text.unwrap_or("no message").to_owned())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Config(message) | Error::Input(message) | Error::BadDecision(message) => {
                f.write_str(message)
            }
            Error::Provider(error) => error.fmt(f),
            Error::Truncated(p) => write!(
                f,
                "{}'s reply was cut off ({}); if by the output limit, raise max_output_tokens",
                p.agent, p.reason
            ),
            Error::Refused(p) => write!(f, "{}'s model declined to answer ({})", p.agent, p.reason),
            Error::MaxTurns(p) => write!(
                f,
                "{} gave no answer within {}; raise max_turns",
                p.agent, p.reason
            ),
            Error::InvalidOutput(p) => write!(f, "{}'s answer is not valid: {}", p.agent, p.reason),
            Error::Tool(failure) => {
                write!(f, "the tool `{}` failed: {}", failure.tool, failure.cause)
            }
            Error::Guardrail(r) => write!(
                f,
                "the guardrail `{}` rejected the {}: {}",
                r.guardrail, r.stage, r.reason
            ),
            Error::Budget(Limit::Requests(n)) => {
                write!(f, "the budget of {n} model requests is used up")
            }
            Error::Budget(Limit::Tokens(n)) => write!(f, "the budget of {n} tokens is used up"),
            Error::Budget(Limit::ToolCalls(n)) => {
                write!(f, "the budget of {n} tool calls is used up")
            }
            Error::Budget(Limit::Nanodollars(n)) => {
                write!(f, "the budget of ${} is used up", to_dollars(*n))
            }
            Error::HandoffLimit(n) => {
                write!(f, "more than {n} handoffs in one turn; raise max_handoffs")
            }
            Error::SessionBusy => f.write_str("the session is busy with another turn"),
            Error::SessionPaused => {
                f.write_str("the session waits for a decision, and takes no message until then")
            }
            Error::SessionMoved => f.write_str("the session has moved to another store"),
            Error::ReentrantTurn => {
                f.write_str("a turn cannot start another turn on its own session")
            }
            Error::NotRunning => {
                f.write_str("it is too late: the session has no detached turn that is running")
            }
            Error::ShuttingDown => f.write_str("the runner is shutting down"),
            Error::NotOwner => f.write_str("the session belongs to another owner"),
            Error::LeaseLost => {
                f.write_str("the turn no longer holds its session, so nothing was saved")
            }
            Error::Conflict => f.write_str("the session has changed since it was read"),
            Error::Store(error) => write!(f, "session store: {}", error.cause),
            Error::CommitUnknown(cause) => {
                write!(f, "the turn may or may not have been saved: {cause}")
            }
            Error::Timeout(limit) => write!(f, "the turn did not finish within {limit:?}"),
            Error::Stopped => f.write_str("the turn was stopped"),
            Error::Paused(_) => {
                f.write_str("the turn is paused until a person decides: see `Runner::resume`")
            }
            Error::Declined(reason) => write!(f, "the person declined: {reason}"),
            Error::Diverged(place) => write!(f, "the flow has diverged from its journal: {place}"),
            Error::NotResumable(why) => write!(f, "the turn cannot be resumed: {why}"),
            Error::Panicked(message) => write!(f, "panicked: {message}"),
            Error::Other(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Error::Other(cause) => cause.source(),
            Error::Tool(failure) => failure.cause.source(),
            _ => None,
        }
    }
}

/// What arrived before a call gave up.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Partial {
    /// The agent that was answering.
    pub agent: String,
    /// The provider's finish reason, or what was wrong.
    pub reason: String,
    /// The text of the last reply.
    pub text: String,
    /// The call's items so far, the last reply included.
    pub items: History,
    /// What the call had used.
    pub usage: Usage,
    #[serde(skip, default = "ErrorId::next")]
    pub(crate) id: ErrorId,
}

/// A tool's failure. Its text is never sent to the model.
#[derive(Debug)]
#[non_exhaustive]
pub struct ToolFailure {
    /// The tool's name.
    pub tool: String,
    /// What it returned.
    pub cause: BoxError,
    id: ErrorId,
    downcasts: DowncastWatch,
}

impl From<ToolFailure> for Error {
    fn from(failure: ToolFailure) -> Self {
        Error::Tool(Box::new(failure))
    }
}

/// A guardrail's refusal.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rejection {
    /// The guardrail's name.
    pub guardrail: String,
    /// `"input"` or `"output"`.
    pub stage: &'static str,
    /// The reason that it gave.
    pub reason: String,
    pub(crate) id: ErrorId,
}

impl Rejection {
    pub(crate) const INPUT: &str = "input";
    pub(crate) const OUTPUT: &str = "output";
    pub(crate) const TOOL_CALL: &str = "tool call";
}

/// The part of a [`Budget`](crate::Budget) that ran out, with its size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Model requests.
    Requests(u64),
    /// Input and output tokens together.
    Tokens(u64),
    /// Tool calls.
    ToolCalls(u64),
    /// Cost, in billionths of a US dollar.
    Nanodollars(u64),
}

/// A store's own failure.
#[derive(Debug)]
pub struct StoreError {
    cause: BoxError,
    transient: bool,
}

impl StoreError {
    /// A failure that retrying cannot help, and after which nothing was written.
    pub fn permanent(cause: impl Into<BoxError>) -> Error {
        Error::Store(Box::new(Self {
            cause: cause.into(),
            transient: false,
        }))
    }

    /// A failure that may pass, such as a lost connection. The operation may or may not have taken
    /// effect.
    pub fn transient(cause: impl Into<BoxError>) -> Error {
        Error::Store(Box::new(Self {
            cause: cause.into(),
            transient: true,
        }))
    }
}
