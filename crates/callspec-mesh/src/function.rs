use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use callspec_core::{Agent, BoxFuture, Error, Result, Scope};
use callspec_runner::Runner;
use futures_util::FutureExt;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::error::Outcome;
use crate::execution::Callable;
use crate::graph::Tracer;
use crate::positional::Parameters;
use crate::{Execution, MeshError};

type Running = BoxFuture<'static, Result<Box<RawValue>>>;
type Start = dyn Fn(Execution, &str) -> serde_json::Result<Running> + Send + Sync;

/// Something that a node serves. Its schemas come from its types, and its input is a struct or a
/// JSON object.
#[derive(Clone)]
#[must_use]
pub struct Function {
    pub(crate) name: String,
    pub(crate) is_skill: bool,
    pub(crate) listing: Value,
    parameters: Parameters,
    start: Arc<Start>,
}

#[derive(Deserialize, JsonSchema)]
struct Message {
    /// What to say.
    message: String,
}

impl Function {
    /// A function that may use models. Its error's message goes to the caller; [`Error::Input`]
    /// refuses the input.
    pub fn reasoner<I, O, F>(
        name: impl Into<String>,
        function: impl Fn(Execution, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let start = move |execution, input: &str| {
            let running = function(execution, serde_json::from_str(input)?);
            Ok(async { to_raw_value(&running.await?).map_err(Error::other) }.boxed())
        };
        let name = name.into();
        let listing = json!({
            "id": name,
            "input_schema": schema::<I>(),
            "output_schema": schema::<O>(),
            "tags": [],
        });
        Self {
            name,
            is_skill: false,
            listing,
            parameters: Parameters::of::<I>(),
            start: Arc::new(start),
        }
    }

    /// As [`reasoner`](Function::reasoner), but listed as plain code.
    pub fn skill<I, O, F>(
        name: impl Into<String>,
        function: impl Fn(Execution, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        Self {
            is_skill: true,
            ..Self::reasoner(name, function)
        }
    }

    /// A flow with no session. Its input is `{"message": …}`.
    pub fn flow<T, F>(
        name: impl Into<String>,
        flow: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize + JsonSchema,
        F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
    {
        Self::reasoner(name, move |_, Message { message }| {
            flow(message).into_future()
        })
    }

    /// One call to an agent. Its input is `{"message": …}`.
    pub fn agent<T: Serialize + JsonSchema + Send + 'static>(
        name: impl Into<String>,
        agent: &Agent<T>,
    ) -> Self {
        let agent = agent.clone();
        Self::flow(name, move |message| agent.call(message))
    }

    /// One turn of a runner. Its input is `{"message": …}`, and its session is `mesh:` with the
    /// caller's session id, or else the execution's id, and belongs to the caller's actor.
    pub fn runner<T: Serialize + JsonSchema + Send + 'static>(
        name: impl Into<String>,
        runner: Runner<T>,
    ) -> Self {
        Self::reasoner(name, move |execution: Execution, Message { message }| {
            let session = execution.session_id().unwrap_or(execution.id());
            let mut turn = runner.run(format!("mesh:{session}"), message);
            if let Some(actor) = execution.actor_id() {
                turn = turn.owner(actor);
            }
            async { Ok(turn.await?.output) }
        })
    }

    /// Tells those who discover it, models included, what it is for.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.listing["description"] = description.into().into();
        self
    }

    /// Words to discover it by.
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.listing["tags"] = tags.into_iter().map(Into::<String>::into).collect();
        self
    }

    async fn run_until_deadline(&self, execution: Execution, input: &str) -> Outcome {
        let tracer = Tracer::new(&execution);
        let deadline = execution.0.deadline;
        let scope = Scope::ambient(execution.clone(), move |event| tracer.follow(event));
        let work = async {
            let named = self.parameters.name_arguments(input);
            let running = (self.start)(execution, named.as_deref().unwrap_or(input));
            running
                .map_err(|mistake| MeshError::InvalidInput(mistake.to_string()))?
                .await
                .map_err(|error| match error {
                    Error::Input(why) => MeshError::InvalidInput(why),
                    error => MeshError::Remote(error.to_string()),
                })
        };
        let work = AssertUnwindSafe(scope.run(work)).catch_unwind();
        let ended = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, work)
                .await
                .map_err(|_| MeshError::Timeout)?,
            None => work.await,
        };
        // A child that shares the deadline fails first, and its error is no more than this.
        let is_late = deadline.is_some_and(|deadline| deadline <= tokio::time::Instant::now());
        ended
            .unwrap_or_else(|_| Err(MeshError::Remote("the function panicked".into())))
            .map_err(|error| if is_late { MeshError::Timeout } else { error })
    }
}

impl Callable for Function {
    fn kind(&self) -> &'static str {
        if self.is_skill { "skill" } else { "reasoner" }
    }

    fn run<'a>(&'a self, execution: Execution, input: &'a str) -> BoxFuture<'a, Outcome> {
        Box::pin(self.run_until_deadline(execution, input))
    }
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.name).finish()
    }
}
