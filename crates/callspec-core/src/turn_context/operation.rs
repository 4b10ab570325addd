//! What a model request, tool call, step or question asks of its turn.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::Value;
use serde_json::value::RawValue;

use super::TurnContext;
use crate::engine::Completion;
use crate::{BoxFuture, Error, Need, Result, ToolCall, ToolResult, Usage};

/// What an [`Operation`] does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OperationKind {
    /// Asks a model.
    Model,
    /// Runs a tool.
    Tool,
    /// Runs a [`step`](crate::step).
    Step,
    /// [Asks](crate::ask) the person.
    Question,
}

/// Checks that a value which the person gave has the type that is needed.
pub type FitCheck = fn(&Value) -> Result<()>;

/// One model request, tool call, step or question in a turn that can be resumed.
///
/// A tool or step is [cleared](Operation::clear), [started](Operation::start) and
/// [finished](Operation::finish). A model request needs no clearance. When the turn has to pause or
/// fail, the future that finds this out never returns, so that no flow can catch it.
///
/// The turn does not pause while an operation lives, unless that waits for a person too.
pub trait Operation: Send + Sync {
    /// Whether an earlier run of the turn left its result.
    fn is_recorded(&self) -> bool;

    /// That result, if it is a model's reply.
    fn recorded_reply(&self) -> Option<&Completion>;

    /// Whether an earlier run of the turn started it.
    fn was_started(&self) -> bool;

    /// What earlier runs spent on this model request for results that were not worth keeping.
    fn discarded_usage(&self) -> Option<Usage>;

    /// The context for the layers and hooks around it.
    fn context(&self) -> Arc<dyn TurnContext>;

    /// Begins a further attempt at it, for a layer that retries.
    fn next_attempt(&self) -> Box<dyn Operation>;

    /// Gets whatever approval the work needs.
    fn clear<'a>(&'a self, work: Work<'a>) -> BoxFuture<'a, Clearance>;

    /// Gets the person's answer to a question.
    fn ask(&self, question: Need, fits: FitCheck) -> BoxFuture<'_, Clearance>;

    /// Finds the result of an earlier run, or else notes that the work starts.
    fn start(&self) -> BoxFuture<'_, Start>;

    /// Notes how the work ended, and what the calls inside it used.
    fn finish<'a>(&'a self, ending: Ending<'a>, usage: Usage) -> BoxFuture<'a, ()>;

    /// Takes what is left of an effect that nobody waits for any more. `rest` gives its output, if
    /// it comes to have one.
    fn finish_in_background(&self, rest: BoxFuture<'static, Option<Output>>);

    /// Notes what the model is told of a tool, once all layers have seen its result.
    fn note_shown_result(&self, text: &str);

    /// Fails the turn, because the recorded result does not fit the flow in the way described.
    fn diverge(&self, how: &'static str) -> BoxFuture<'_, Infallible>;
}

/// A tool call or step that wants to run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Work<'a> {
    /// Its arguments or input, as JSON text.
    pub input: &'a str,
    /// Whether it may run again if it began and never ended.
    pub is_repeatable: bool,
    /// Whether a person has to approve it.
    pub needs_approval: bool,
    /// Checks a result that the person gives in its place.
    pub fits: FitCheck,
    /// Whether it may change the world.
    pub is_effect: bool,
    /// `None` for a step.
    pub tool: Option<ToolWork<'a>>,
}

/// What is particular to the [`Work`] of a tool.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct ToolWork<'a> {
    /// The call as the model wrote it.
    pub call: &'a ToolCall,
    /// Whether layers or guardrails have yet to see its result. No note may then have the raw one.
    pub is_result_checked: bool,
    /// Whether it goes on when its future is dropped.
    pub is_blocking: bool,
    /// Whether its call keeps its tool rounds out of the session.
    pub is_scratch: bool,
    /// Checks arguments that the person gives in place of the model's.
    pub check_arguments: &'a (dyn Fn(&str) -> Result<(), String> + Sync),
}

impl std::fmt::Debug for ToolWork<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ToolWork").field(&self.call.name).finish()
    }
}

/// The person's word on an [`Operation`].
#[derive(Debug)]
pub enum Clearance {
    /// It may go ahead, or needed nobody's word.
    Granted,
    /// The tool may run, with other arguments.
    GrantedWith {
        /// What it is given, as JSON text.
        arguments: String,
        /// What the history shows, which has none of what layers have added.
        for_model: String,
    },
    /// It was rejected, for this reason.
    Rejected(String),
    /// An earlier run was interrupted, and is not to be repeated, for this reason.
    LeftInDoubt(String),
    /// The person gave its result.
    Answered(Value),
}

/// What is to become of an [`Operation`] that is cleared.
pub enum Start {
    /// It runs, in this context.
    Run(Arc<dyn TurnContext>),
    /// It ran before.
    Replay {
        /// What it returned.
        result: Box<Result<Output>>,
        /// What it used.
        usage: Usage,
    },
    /// An earlier turn ran the same effect, which stands in for this one.
    Recalled {
        /// What it returned. `None` if that is not known, which only a tool can be told.
        output: Option<Box<Output>>,
        /// When it started.
        started_at: SystemTime,
    },
}

impl std::fmt::Debug for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Start::Run(_) => "Run",
            Start::Replay { .. } => "Replay",
            Start::Recalled { .. } => "Recalled",
        })
    }
}

/// The result of an [`Operation`].
#[derive(Debug)]
pub enum Output {
    /// A model's reply.
    Model(Box<Completion>),
    /// A tool's answer, and the agent that it transfers to.
    Tool(ToolResult, Option<String>),
    /// A step's value.
    Value(Box<RawValue>),
}

/// How an [`Operation`] ended.
#[derive(Debug)]
pub enum Ending<'a> {
    /// It succeeded.
    Output(Output),
    /// It returned an error of its own, so it may be tried again.
    Failed(&'a Error),
    /// It timed out or panicked, so nobody knows what it did.
    Interrupted(&'a Error),
    /// The tool failed, and its model is told so.
    Recovered {
        /// What the model is told.
        output: Output,
        /// Whether it timed out.
        was_interrupted: bool,
    },
}
