//! What a model is told about a tool.

use std::collections::HashSet;
use std::time::Duration;

use crate::{Budget, Error, Result, Schema};

const DEFAULT_MAX_RESULT_BYTES: usize = 256 << 10;
const MAX_NAME: usize = 64;

/// A tool's description for the model, and its limits.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ToolDefinition {
    /// Up to 64 ASCII letters, digits, `_` and `-`, starting with a letter or `_`: what every
    /// provider accepts.
    pub name: String,
    /// When to use it.
    pub description: String,
    /// Its arguments.
    pub parameters: Schema,
    /// Running longer than this is a failure.
    pub timeout: Option<Duration>,
    /// Whether the model is told that it failed or timed out, and the call goes on. The model never
    /// sees the error's text. A panic and an [`Error::Config`] still fail the call.
    pub recoverable: bool,
    /// The default of [`Call::max_turns`](crate::Call::max_turns) for the calls that it makes.
    pub max_turns: Option<u32>,
    /// Limits the calls that one run of it makes, together.
    pub budget: Budget,
    /// Whether the other tools of its round wait while it runs.
    pub run_alone: bool,
    /// Whether a resumed turn may run it again if it began and never ended. Only such a tool may
    /// itself pause.
    pub repeatable: bool,
    /// Whether it changes nothing outside its turn. That implies `repeatable`. Any other tool,
    /// except a handoff, is an [effect](crate::Effect).
    pub read_only: bool,
    /// Whether it goes on when its future is dropped, as one on a thread does. If it is an effect,
    /// its session stays busy until it returns.
    pub blocking: bool,
    /// Text beyond this is cut, and the model is told so. The default is 256 KiB.
    pub max_result_bytes: usize,
    /// The agent that it hands off to. Of several such calls in one reply, none runs after the
    /// first that transfers.
    pub transfers_to: Option<String>,
}

impl ToolDefinition {
    /// A definition with the default limits.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Schema,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
            timeout: None,
            recoverable: false,
            max_turns: None,
            budget: Budget::new(),
            run_alone: false,
            repeatable: false,
            read_only: false,
            blocking: false,
            max_result_bytes: DEFAULT_MAX_RESULT_BYTES,
            transfers_to: None,
        }
    }

    /// Whether running it is an [effect](crate::Effect).
    pub fn is_effect(&self) -> bool {
        !self.read_only && self.transfers_to.is_none()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let name = &self.name;
        if is_legal_name(name) {
            return Ok(());
        }
        Err(Error::Config(format!(
            "providers refuse the tool name {name:?}: use up to 64 ASCII letters, digits, `_` and \
             `-`, starting with a letter or `_`"
        )))
    }
}

/// Whether every provider accepts this as the name of a tool.
pub fn is_legal_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    name.len() <= MAX_NAME
        && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(is_legal)
}

/// For tools that are named elsewhere: the nearest name that providers accept and that is not
/// `taken`, which it joins.
pub fn free_name(wanted: &str, taken: &mut HashSet<String>) -> String {
    let mut base = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if !base.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        base.insert(0, '_');
    }
    let suffixes = std::iter::once(String::new()).chain((2..).map(|n: u64| format!("_{n}")));
    let mut names = suffixes.map(|suffix| {
        format!(
            "{}{suffix}",
            &base[..base.len().min(MAX_NAME - suffix.len())]
        )
    });
    names
        .find(|name| taken.insert(name.clone()))
        .unwrap_or_default()
}
