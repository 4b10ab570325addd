//! The contract between the run loop and a tool. `callspec-tools` makes tools from functions.

use std::fmt;
use std::sync::Arc;

use crate::error::BoxError;
pub use crate::tool_definition::{ToolDefinition, free_name, is_legal_name};
use crate::{BoxFuture, Item, Media, Result, Scope, ToolCall, ToolResult};

/// Something that a model can ask to have run.
///
/// ```
/// # use callspec::prelude::*;
/// use callspec::tool::{Tool, ToolDefinition};
/// use callspec::{BoxFuture, Schema, ToolCall};
///
/// struct WhoAmI;
///
/// impl Tool for WhoAmI {
///     fn definition(&self) -> ToolDefinition {
///         ToolDefinition::new("who_am_i", "Name the customer.", Schema::from_json(json!({})))
///     }
///
///     fn run<'a>(
///         &'a self,
///         _: &'a ToolCall,
///         scope: &'a Scope,
///     ) -> BoxFuture<'a, Result<ToolOutput, ToolError>> {
///         Box::pin(async { Ok(ToolOutput::text(scope.owner().unwrap_or("a guest"))) })
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    note = "put `#[tool]` on a function, or wrap a closure in `FunctionTool::new`"
)]
pub trait Tool: Send + Sync + 'static {
    /// What the model is told about the tool, and how it is run. Read once, when the agent is
    /// built.
    fn definition(&self) -> ToolDefinition;

    /// Runs one call. The future is dropped if the call is cancelled or a sibling fails. In a turn,
    /// an [effect](crate::Effect) first gets some time to finish.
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

    /// Checks the arguments that a person approves in place of the model's. By default they must
    /// have the fields that the schema requires.
    ///
    /// # Errors
    /// What is wrong with them. The decision is then refused, and the turn stays paused.
    fn check_arguments(&self, json: &str) -> Result<(), String> {
        let arguments: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
        let schema = self.definition().parameters;
        let required = schema.json()["required"].as_array().into_iter().flatten();
        let mut names = required.filter_map(|name| name.as_str());
        match names.find(|name| arguments.get(name).is_none()) {
            Some(name) => Err(format!("missing field `{name}`")),
            None => Ok(()),
        }
    }

    /// For a tool that transfers: how to rewrite what the next agent sees.
    fn history_filter(&self) -> Option<HistoryFilter> {
        None
    }
}

/// What [`AgentBuilder::tool`](crate::AgentBuilder::tool) takes: a [`Tool`], a shared one, or a
/// function that makes one, which is what `#[tool]` leaves behind. `Marker` only keeps the three
/// apart.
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

/// Rewrites the conversation that the target of a handoff sees. Tool calls and results that it
/// leaves without their partner are dropped.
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
/// `?` turns any error into one that fails the call and rolls the turn back; its text never reaches
/// the model. Use [`ToolError::for_model`] for what the model should hear and may recover from.
///
/// ```
/// # use callspec::prelude::*;
/// /// Read a help page.
/// #[tool]
/// fn help(page: u32) -> Result<String, ToolError> {
///     if page > 20 {
///         return Err(ToolError::for_model("There are 20 pages."));
///     }
///     Ok(std::fs::read_to_string(format!("help/{page}.md"))?)
/// }
/// ```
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

/// What an agent does once a round of tools has run. A result that is a mistake never ends the
/// call.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::call("clock", "{}")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # callspec::block_on(async move {
/// /// Tell the time.
/// #[tool]
/// async fn clock() -> &'static str {
///     "It is noon."
/// }
///
/// let clerk = agent("Clerk").tool(clock).after_tools(AfterTools::stop_at_first()).build()?;
/// assert_eq!(clerk.call("What time is it?").await?, "It is noon.");
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct AfterTools(Option<Decide>);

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

    /// Answers with what `decide` makes of the round's good results, or asks the model again on
    /// `None`.
    pub fn decide(
        decide: impl Fn(&[ToolResult]) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(decide)))
    }

    pub(crate) fn may_answer(&self) -> bool {
        self.0.is_some()
    }

    /// The call's answer, if a round with these results ends it.
    pub(crate) fn answer(&self, results: &[ToolResult]) -> Option<String> {
        let decide = self.0.as_ref()?;
        let good: Vec<_> = results
            .iter()
            .filter(|result| !result.is_error)
            .cloned()
            .collect();
        if good.is_empty() { None } else { decide(&good) }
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
