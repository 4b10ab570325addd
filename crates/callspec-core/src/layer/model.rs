//! A request to a model as layers see it, and its response.

use std::fmt;
use std::sync::Arc;

use crate::engine::{Completion, Deltas, Engine, Instructions, Request, Setup, respond_with_cost};
use crate::size::Measurement;
use crate::tool::{IntoTool, Tool, ToolDefinition};
use crate::{History, ModelSettings, Result, Schema, ToolChoice};

/// One request to a model. Cheap to clone.
///
/// A change is for this request only, unless it is made through
/// [`change_for_call`](ModelRequest::change_for_call). The session stores what was really said,
/// whatever a layer does to the history here. What a layer leaves alone is not encoded again.
///
/// It serialises to what the model is asked: its name, instructions, settings, tools, output schema
/// and history. The engine, its key and the tools' code are left out.
///
/// ```
/// use callspec::layer::ModelRequest;
/// use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Bonjour.")]);
///
/// let mut request = ModelRequest::new("house-1");
/// request.set_instructions("Answer in French.");
/// request.history_mut().push(Item::user("Hello."));
/// let saved = callspec::json!(request);
/// assert_eq!(saved["model"], "house-1");
///
/// let reply = callspec::block_on(async move { request.send(&engine).await })?;
/// assert_eq!(reply.item.text(), "Bonjour.");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct ModelRequest {
    pub(crate) binding: Arc<Binding>,
    pub(crate) instructions: Arc<Instructions>,
    pub(crate) history: History,
    /// The agent has had a tool round, so a forced tool choice no longer holds.
    pub(crate) has_used_tools: bool,
    /// A layer may have parted a tool call from its result.
    pub(crate) is_history_edited: bool,
    pub(crate) is_text_held_back: bool,
    /// Of the conversation's last request.
    pub(crate) measurement: Option<Measurement>,
    pub(crate) is_aside: bool,
    pub(crate) is_replayed: bool,
    /// The call has reached a limit, and wraps up with this request.
    pub(crate) is_last: bool,
    lasting_changes: Vec<LastingChange>,
}

type LastingChange = Arc<dyn Fn(&mut ModelRequest) -> Result<()> + Send + Sync>;

/// Who is asked, and what they are offered. An agent's requests share it until a layer changes it.
#[derive(Clone, Default)]
pub(crate) struct Binding {
    pub(crate) agent: Arc<str>,
    pub(crate) engine: Option<Arc<dyn Engine>>,
    pub(crate) model: String,
    pub(crate) setup: Arc<Setup>,
    /// In the order of `setup.tools`. A request that was read from JSON has none.
    pub(crate) tools: Vec<Option<Arc<dyn Tool>>>,
}

impl Binding {
    /// Adds a tool, in place of any that has its name.
    pub(crate) fn add_tool(&mut self, tool: Arc<dyn Tool>) -> Result<()> {
        let definition = tool.definition();
        definition.check()?;
        let definitions = &mut Setup::edit(&mut self.setup).tools;
        match definitions
            .iter()
            .position(|known| known.name == definition.name)
        {
            Some(index) => {
                definitions[index] = definition;
                self.tools[index] = Some(tool);
            }
            None => {
                definitions.push(definition);
                self.tools.push(Some(tool));
            }
        }
        Ok(())
    }
}

impl ModelRequest {
    /// An empty request for this model, for a layer that has a question of its own.
    ///
    /// Given to [`Next::run`](super::Next::run), it goes to the call's engine unless it has
    /// another, and its text is [held back](ModelRequest::hold_back_text).
    pub fn new(model: impl Into<String>) -> Self {
        let binding = Binding {
            model: model.into(),
            ..Binding::default()
        };
        let mut request = Self::from_parts(Arc::new(binding), Arc::default(), History::new());
        request.hold_back_text();
        request
    }

    pub(crate) fn from_parts(
        binding: Arc<Binding>,
        instructions: Arc<Instructions>,
        history: History,
    ) -> Self {
        Self {
            binding,
            instructions,
            history,
            has_used_tools: false,
            is_history_edited: false,
            is_text_held_back: false,
            measurement: None,
            is_aside: false,
            is_replayed: false,
            is_last: false,
            lasting_changes: Vec::new(),
        }
    }

    /// The name of the agent that asks. Empty in a request that a layer has built.
    pub fn agent(&self) -> &str {
        &self.binding.agent
    }

    /// The model's name, as its engine knows it.
    pub fn model(&self) -> &str {
        &self.binding.model
    }

    /// Asks the same engine for another model. For a model of another provider, also
    /// [set the engine](ModelRequest::set_engine).
    pub fn set_model(&mut self, model: impl AsRef<str>) {
        model
            .as_ref()
            .trim()
            .clone_into(&mut Arc::make_mut(&mut self.binding).model);
    }

    /// The engine that it goes to. `None` in a request that a layer has built.
    pub fn engine(&self) -> Option<&Arc<dyn Engine>> {
        self.binding.engine.as_ref()
    }

    /// Sends it to another engine, such as that of [another agent](crate::Agent::engine).
    pub fn set_engine(&mut self, engine: impl Engine) {
        Arc::make_mut(&mut self.binding).engine = Some(Arc::new(engine));
    }

    /// The instructions; may be empty.
    pub fn instructions(&self) -> &str {
        &self.instructions.text
    }

    /// Replaces the instructions.
    pub fn set_instructions(&mut self, text: impl Into<String>) {
        let text = text.into();
        if text != self.instructions.text {
            self.instructions = Arc::new(text.into());
        }
    }

    /// The conversation, ending with the prompt or the latest tool results.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The conversation, to change or replace. A tool call or result that is left without its
    /// partner is not sent, since providers refuse it.
    pub fn history_mut(&mut self) -> &mut History {
        self.is_history_edited = true;
        &mut self.history
    }

    /// Replaces the conversation with one in which every tool call has its result. Unlike
    /// [`history_mut`](ModelRequest::history_mut), this costs no search for those that lack one.
    pub fn set_paired_history(&mut self, history: History) {
        self.history = history;
    }

    /// What the model is told about its tools.
    pub fn tools(&self) -> &[ToolDefinition] {
        &self.binding.setup.tools
    }

    /// Offers a tool, in place of any that has its name. The reply may call it.
    ///
    /// # Errors
    /// [`Error::Config`](crate::Error::Config) for a name that providers refuse.
    pub fn add_tool<M>(&mut self, tool: impl IntoTool<M>) -> Result<()> {
        Arc::make_mut(&mut self.binding).add_tool(tool.into_tool())
    }

    /// Offers only the tools that `keep` accepts. If the reply calls another all the same, that
    /// does not run, and the model is told that there is no such tool.
    pub fn retain_tools(&mut self, keep: impl FnMut(&ToolDefinition) -> bool) {
        let kept: Vec<bool> = self.tools().iter().map(keep).collect();
        if kept.contains(&false) {
            let binding = Arc::make_mut(&mut self.binding);
            retain_marked(&mut Setup::edit(&mut binding.setup).tools, &kept);
            retain_marked(&mut binding.tools, &kept);
        }
    }

    /// The model's settings.
    pub fn settings(&self) -> &ModelSettings {
        &self.binding.setup.settings
    }

    /// Merges `settings` over those that the request has. A forced tool choice given here holds
    /// even if the agent has had a tool round.
    pub fn merge_settings(&mut self, settings: ModelSettings) {
        if settings.tool_choice.is_some() {
            self.has_used_tools = false;
        }
        self.set_settings(settings.over(self.settings()));
    }

    /// Replaces all the model's settings.
    pub fn set_settings(&mut self, settings: ModelSettings) {
        if settings != *self.settings() {
            self.edit_setup().settings = settings;
        }
    }

    /// The schema that the answer's text must fit.
    pub fn output(&self) -> Option<&Schema> {
        self.binding.setup.output.as_ref()
    }

    /// Asks for another schema, or for none. The call's answer must still fit the agent's type.
    pub fn set_output(&mut self, schema: Option<Schema>) {
        if schema.as_ref() != self.output() {
            self.edit_setup().output = schema;
            // Some engines encode the schema as part of the instructions.
            self.instructions = Arc::new(self.instructions.text.clone().into());
        }
    }

    /// Shows nobody the reply as it arrives. Use it for a reply that the layer will change, or that
    /// is not the agent's answer. Whatever the layers return in the end is shown in one piece.
    pub fn hold_back_text(&mut self) {
        self.is_text_held_back = true;
    }

    /// For a [compaction](super::Layered::compaction) layer: makes this a request for a summary.
    ///
    /// It passes the other layers, and counts towards usage and budgets. It is shown to nobody and
    /// not journalled, and is sent with no output schema and no forced tool.
    pub fn set_aside(&mut self) {
        self.is_aside = true;
        self.is_last = false;
        self.hold_back_text();
    }

    /// Whether it asks for a summary, and not for the agent's next step. A layer cannot
    /// [ask](crate::ask) the person about such a request.
    pub fn is_aside(&self) -> bool {
        self.is_aside
    }

    /// Whether a resumed turn has the outcome of the first attempt at it, so that no model is asked.
    pub fn is_replayed(&self) -> bool {
        self.is_replayed
    }

    /// Takes away all tools, those of the provider included.
    pub fn remove_tools(&mut self) {
        self.retain_tools(|_| false);
        let mut settings = self.settings().clone();
        settings.tool_choice = None;
        settings.hosted_tools.clear();
        settings.extra.remove("tools");
        self.set_settings(settings);
    }

    /// Lets the model answer in plain text.
    pub(crate) fn drop_constraints(&mut self) {
        self.set_output(None);
        let choice = &self.settings().tool_choice;
        if matches!(choice, Some(ToolChoice::Required | ToolChoice::Tool(_))) {
            self.has_used_tools = true;
        }
    }

    /// Makes a change to this request and, once its response has come back, to the call itself, so
    /// that later requests start from it.
    ///
    /// `change` runs twice, once for each. A change to the history lasts until the call ends. Any
    /// other lasts until then or until a handoff, since the next agent brings its own.
    ///
    /// # Errors
    /// The error of `change`.
    pub fn change_for_call(
        &mut self,
        change: impl Fn(&mut ModelRequest) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        change(self)?;
        self.lasting_changes.push(Arc::new(change));
        Ok(())
    }

    /// The response to this request, for a layer that answers in the model's place.
    pub fn respond(self, completion: Completion) -> ModelResponse {
        ModelResponse {
            completion: Box::new(completion),
            binding: self.binding,
            measurement: None,
            lasting_changes: self.lasting_changes,
        }
    }

    /// Sends the request straight to `engine`: past any layer, budget or journal, and not streamed.
    ///
    /// # Errors
    /// Whatever the engine fails with.
    pub async fn send(&self, engine: &dyn Engine) -> Result<Completion> {
        let mut request = self.clone();
        request.prepare_history();
        respond_with_cost(engine, request.for_engine(&Deltas::muted(false))).await
    }

    pub(crate) fn for_engine<'a>(&'a self, deltas: &'a Deltas) -> Request<'a> {
        Request {
            model: &self.binding.model,
            setup: &self.binding.setup,
            instructions: &self.instructions,
            history: &self.history,
            deltas,
            has_used_tools: self.has_used_tools,
            rates: None,
        }
    }

    /// Makes the changes that layers asked to last, on the request that the call's next start from.
    pub(crate) fn keep_changes(&mut self, response: &ModelResponse) -> Result<()> {
        for change in &response.lasting_changes {
            change(self)?;
        }
        self.lasting_changes.clear();
        self.measurement = response.measurement.or(self.measurement);
        self.drop_unpaired_tool_items();
        Ok(())
    }

    /// Makes the history what an engine can send. Nothing may change the tools afterwards.
    pub(crate) fn prepare_history(&mut self) {
        self.drop_unpaired_tool_items();
        let tools = &self.binding.setup.tools;
        let has_tool = |name: &str| tools.iter().any(|tool| tool.name == name);
        self.history.render_notes(|note| {
            if self.is_aside {
                note.render_for_summary(has_tool)
            } else {
                note.render(has_tool)
            }
        });
    }

    fn drop_unpaired_tool_items(&mut self) {
        if std::mem::take(&mut self.is_history_edited) {
            self.history.drop_unpaired_tool_items();
        }
    }

    fn edit_setup(&mut self) -> &mut Setup {
        Setup::edit(&mut Arc::make_mut(&mut self.binding).setup)
    }
}

fn retain_marked<T>(list: &mut Vec<T>, marks: &[bool]) {
    let mut marks = marks.iter();
    list.retain(|_| marks.next() == Some(&true));
}

impl fmt::Debug for ModelRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRequest")
            .field("agent", &self.agent())
            .field("model", &self.model())
            .finish_non_exhaustive()
    }
}

/// A model's reply, tied to the request that it answers: only the tools that were offered there can
/// be called. Make one with [`ModelRequest::respond`].
#[derive(Clone)]
pub struct ModelResponse {
    /// The reply. One that was cut off or refused fails the call only after all layers have seen
    /// it.
    pub completion: Box<Completion>,
    pub(crate) binding: Arc<Binding>,
    pub(crate) measurement: Option<Measurement>,
    lasting_changes: Vec<LastingChange>,
}

impl fmt::Debug for ModelResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelResponse")
            .field("completion", &self.completion)
            .finish_non_exhaustive()
    }
}
