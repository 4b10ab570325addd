use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use callspec_core::tool::{Tool, ToolDefinition, ToolError, ToolOutput};
use callspec_core::{BoxFuture, Budget, Schema, Scope, ToolCall};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::IntoToolOutput;

type Running = BoxFuture<'static, Result<ToolOutput, ToolError>>;
type Approval = dyn Fn(&Schema, &str) -> bool + Send + Sync;
type Start = dyn Fn(&Schema, &str) -> Result<Running, serde_json::Error> + Send + Sync;

/// A tool made of a function that takes its arguments as one value. `#[tool]` makes these too.
///
/// ```
/// use callspec_tools::{FunctionTool, data};
///
/// #[data(crate = callspec_tools)]
/// struct Search {
///     /// What to look for.
///     query: String,
/// }
///
/// let pages = vec!["Returns", "Shipping"];
/// let search = FunctionTool::blocking("search", "Search the help pages.", move |Search { query }| {
///     Ok(pages.iter().filter(|page| page.contains(&query)).count())
/// });
/// ```
#[derive(Clone)]
#[must_use]
pub struct FunctionTool {
    definition: ToolDefinition,
    start: Arc<Start>,
    check: fn(&Schema, &str) -> serde_json::Result<()>,
    approval: Option<Arc<Approval>>,
}

impl FunctionTool {
    /// A tool that runs an async function. [`Scope::current`] works inside it.
    pub fn new<A, F, O, M>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: IntoToolOutput<M>,
    {
        let start = move |schema: &Schema, arguments: &str| {
            let running = function(schema.parse(arguments)?);
            Ok(Box::pin(async { running.await?.into_tool_output() }) as Running)
        };
        Self {
            definition: ToolDefinition::new(name, description, Schema::of::<A>()),
            start: Arc::new(start),
            check: |schema, arguments| schema.parse::<A>(arguments).map(drop),
            approval: None,
        }
    }

    /// A tool that runs a function on a blocking thread, in the same scope. Once started it cannot
    /// be cancelled.
    pub fn blocking<A, O, M>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A) -> Result<O, ToolError> + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        O: IntoToolOutput<M>,
    {
        let function = Arc::new(function);
        let mut tool = Self::new(name, description, move |arguments| {
            let function = function.clone();
            let scope = Scope::current();
            let span = tracing::Span::current();
            let run = move || {
                span.in_scope(|| scope.run_sync(|| function(arguments)?.into_tool_output()))
            };
            async {
                let ended = tokio::task::spawn_blocking(run).await;
                ended.unwrap_or_else(|error| {
                    error
                        .try_into_panic()
                        .map_or_else(|error| Err(error.into()), |panic| resume_unwind(panic))
                })
            }
        });
        tool.definition.blocking = true;
        tool
    }

    /// Renames the tool.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.definition.name = name.into();
        self
    }

    /// Replaces its description.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.definition.description = description.into();
        self
    }

    /// Fails the call if the tool runs longer than this. There is no limit by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.definition.timeout = Some(limit);
        self
    }

    /// Lets the call go on when the tool returns an error or times out. The model is told that it
    /// failed, but never the error's text, which is logged as a warning.
    pub fn recoverable(mut self) -> Self {
        self.definition.recoverable = true;
        self
    }

    /// The most model requests in each call that the tool makes, such as that of
    /// [`as_tool`](crate::AsTool::as_tool). The default is 10.
    pub fn max_turns(mut self, requests: u32) -> Self {
        self.definition.max_turns = Some(requests);
        self
    }

    /// Limits the calls that the tool makes, afresh each time that it runs. They also count towards
    /// the budgets around it.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.definition.budget = budget;
        self
    }

    /// Makes the other tools of a reply wait while this one runs.
    pub fn run_alone(mut self) -> Self {
        self.definition.run_alone = true;
        self
    }

    /// Says that the tool changes nothing outside its turn. It is then
    /// [`repeatable`](FunctionTool::repeatable), and no [effect](callspec_core::Effect): it costs
    /// no write to the store, and is cancelled at once with its turn, but for a [step](callspec_core::step) in it.
    pub fn read_only(mut self) -> Self {
        self.definition.read_only = true;
        self.repeatable()
    }

    /// Lets a resumed turn run it again if it began and never ended, and lets it pause. For a tool
    /// that passes [`Scope::idempotency_key`] on.
    pub fn repeatable(mut self) -> Self {
        self.definition.repeatable = true;
        self
    }

    /// Pauses the turn before each call, until a person has approved its arguments.
    pub fn needs_approval(self) -> Self {
        Self {
            approval: Some(Arc::new(|_, _| true)),
            ..self
        }
    }

    /// As [`needs_approval`](FunctionTool::needs_approval), for the calls that `is_risky` picks. It
    /// reads the arguments as an `A`, which needs only the fields that it looks at; if they do not
    /// fit, approval is needed.
    pub fn needs_approval_if<A: DeserializeOwned>(
        self,
        is_risky: impl Fn(A) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            approval: Some(Arc::new(move |schema, arguments| {
                schema.parse(arguments).map_or(true, &is_risky)
            })),
            ..self
        }
    }

    /// Cuts longer results, telling the model so. The default is 256 KiB.
    pub fn max_result_bytes(mut self, limit: usize) -> Self {
        self.definition.max_result_bytes = limit;
        self
    }
}

impl Tool for FunctionTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn run<'a>(
        &'a self,
        call: &'a ToolCall,
        _: &'a Scope,
    ) -> BoxFuture<'a, Result<ToolOutput, ToolError>> {
        (self.start)(&self.definition.parameters, &call.arguments).unwrap_or_else(|mistake| {
            Box::pin(std::future::ready(Err(ToolError::bad_arguments(mistake))))
        })
    }

    fn check_arguments(&self, json: &str) -> Result<(), String> {
        (self.check)(&self.definition.parameters, json).map_err(|mistake| mistake.to_string())
    }

    fn needs_approval(&self, call: &ToolCall) -> bool {
        self.approval
            .as_ref()
            .is_some_and(|is_needed| is_needed(&self.definition.parameters, &call.arguments))
    }
}

impl fmt::Debug for FunctionTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FunctionTool")
            .field(&self.definition.name)
            .finish()
    }
}
