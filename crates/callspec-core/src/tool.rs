//! The contract between the run loop and a tool. `callspec-tools` makes tools from functions.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::BoxError;
use crate::{BoxFuture, Error, Item, Media, Result, Schema, Scope, ToolCall, ToolResult};

const DEFAULT_MAX_RESULT_BYTES: usize = 256 << 10;
const MAX_NAME: usize = 64;

/// Something that a model can ask to have run.
#[diagnostic::on_unimplemented(
    note = "put `#[tool]` on a function, or wrap a closure in `FunctionTool::new`"
)]
pub trait Tool: Send + Sync + 'static {
    /// What the model is told about the tool, and how it is run. Read once, when the agent is built.
    fn definition(&self) -> ToolDefinition;

    /// Runs one call. The future is dropped if the call is cancelled or a sibling fails.
    fn run<'a>(
        &'a self,
        call: &'a ToolCall,
        scope: &'a Scope,
    ) -> BoxFuture<'a, Result<ToolOutput, ToolError>>;

    /// Whether the turn must pause until a person has approved this call.
    fn needs_approval(&self, call: &ToolCall) -> bool {
        let _ = call;
        false
    }

    /// For a tool that transfers: how to rewrite what the next agent sees.
    fn history_filter(&self) -> Option<HistoryFilter> {
        None
    }
}

/// What [`AgentBuilder::tool`](crate::AgentBuilder::tool) takes: a [`Tool`], a shared one, or a function that makes
/// one, which is what `#[tool]` leaves behind. `Marker` only keeps the three apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tool",
    note = "put `#[tool]` on a function, or wrap a closure in `FunctionTool::new`"
)]
pub trait IntoTool<Marker> {
    /// The tool, shared.
    fn into_tool(self) -> Arc<dyn Tool>;
}

impl<T: Tool> IntoTool<()> for T {
    fn into_tool(self) -> Arc<dyn Tool> {
        Arc::new(self)
    }
}

impl IntoTool<Arc<()>> for Arc<dyn Tool> {
    fn into_tool(self) -> Arc<dyn Tool> {
        self
    }
}

impl<T: Tool, F: FnOnce() -> T> IntoTool<fn() -> T> for F {
    fn into_tool(self) -> Arc<dyn Tool> {
        Arc::new(self())
    }
}

/// A tool's description for the model, and its limits.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ToolDefinition {
    /// Up to 64 ASCII letters, digits, `_` and `-`, starting with a letter or `_`: what every provider accepts.
    pub name: String,
    /// When to use it.
    pub description: String,
    /// Its arguments.
    pub parameters: Schema,
    /// Running longer than this fails the call.
    pub timeout: Option<Duration>,
    /// Whether the other tools of its round wait while it runs.
    pub run_alone: bool,
    /// Whether a resumed turn may run it again if it began and never ended. Only such a tool may itself pause.
    pub repeatable: bool,
    /// Text beyond this is cut, and the model is told so. The default is 256 KiB.
    pub max_result_bytes: usize,
    /// The agent that it hands off to. Of several such calls in one reply, none runs after the first that transfers.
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
            run_alone: false,
            repeatable: false,
            max_result_bytes: DEFAULT_MAX_RESULT_BYTES,
            transfers_to: None,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let name = &self.name;
        let legal = name.len() <= MAX_NAME
            && name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        legal.then_some(()).ok_or_else(|| {
            Error::Config(format!(
                "providers refuse the tool name {name:?}: use up to 64 ASCII letters, digits, `_` and `-`, \
                 starting with a letter or `_`"
            ))
        })
    }
}

/// For tools that are named elsewhere: the nearest name that providers accept and that is not `taken`, which it joins.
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

/// Rewrites the conversation that the target of a handoff sees. Tool calls and results that it leaves without
/// their partner are dropped.
pub type HistoryFilter = Arc<dyn Fn(Vec<Item>) -> Vec<Item> + Send + Sync>;

/// What a tool answers.
#[derive(Clone, Default)]
#[must_use]
pub struct ToolOutput {
    pub(crate) text: String,
    pub(crate) media: Vec<Media>,
    pub(crate) transfer: Option<String>,
}

impl ToolOutput {
    /// Text for the model.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// Adds an image or a file.
    pub fn with(mut self, media: Media) -> Self {
        self.media.push(media);
        self
    }

    /// Also hands the call to the agent of this name in the run's roster.
    pub fn transfer_to(mut self, agent: impl Into<String>) -> Self {
        self.transfer = Some(agent.into());
        self
    }
}

impl fmt::Debug for ToolOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolOutput")
            .field("text", &self.text)
            .finish_non_exhaustive()
    }
}

/// Why a tool has no answer.
///
/// `?` turns any error into one that fails the call and rolls the turn back; its text never reaches the model. Use
/// [`ToolError::for_model`] for what the model should hear and may recover from.
#[derive(Debug)]
pub struct ToolError(pub(crate) ToolErrorKind);

#[derive(Debug)]
pub(crate) enum ToolErrorKind {
    ForModel(String),
    Fatal(BoxError),
}

impl ToolError {
    /// A mistake that the model is told about, in these words.
    pub fn for_model(message: impl Into<String>) -> Self {
        Self(ToolErrorKind::ForModel(message.into()))
    }

    /// Tells the model what is wrong with its arguments.
    pub fn bad_arguments(mistake: impl fmt::Display) -> Self {
        Self::for_model(format!("The arguments are invalid: {mistake}"))
    }
}

impl<E: Into<BoxError>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self(ToolErrorKind::Fatal(error.into()))
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            ToolErrorKind::ForModel(message) => message.fmt(f),
            ToolErrorKind::Fatal(cause) => cause.fmt(f),
        }
    }
}

type Decide = Arc<dyn Fn(&[ToolResult]) -> Option<String> + Send + Sync>;

/// What an agent does once a round of tools has run. A result that is a mistake never ends the call.
#[derive(Clone, Default)]
#[must_use]
pub struct AfterTools(pub(crate) Option<Decide>);

impl AfterTools {
    /// Asks the model again. This is the default.
    pub fn ask_again() -> Self {
        Self(None)
    }

    /// Answers with the first tool's result.
    pub fn stop_at_first() -> Self {
        Self::decide(|results| results.first().map(|result| result.text.clone()))
    }

    /// Answers with the result of the first of these tools that was called.
    pub fn stop_at<S: Into<String>>(tools: impl IntoIterator<Item = S>) -> Self {
        let tools: Vec<String> = tools.into_iter().map(Into::into).collect();
        Self::decide(move |results| {
            results
                .iter()
                .find(|r| tools.contains(&r.name))
                .map(|r| r.text.clone())
        })
    }

    /// Answers with what `decide` makes of the round's good results, or asks the model again on `None`.
    pub fn decide(
        decide: impl Fn(&[ToolResult]) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(decide)))
    }
}

impl fmt::Debug for AfterTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() {
            "AfterTools::Decide"
        } else {
            "AfterTools::AskAgain"
        })
    }
}
