//! The parts of a transcript.

use callspec_core::Citation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One thing that a person sees of a turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// No other part of the transcript has it.
    pub id: u32,
    /// What it is.
    pub content: Content,
    /// How it stands.
    pub state: State,
    /// The index of the outermost phase or call around it, in the run that has added it.
    #[serde(skip)]
    pub group: Option<usize>,
    /// Whether it only goes over what an earlier run of the turn has done.
    #[serde(skip)]
    pub is_replayed: bool,
}

/// How a [`Part`] stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It may still grow.
    Running,
    /// It has ended well.
    Done,
    /// It has failed, or was cut short. A text is not in the session's history.
    Failed,
    /// The turn has paused.
    Waiting,
    /// It is taken back.
    Removed,
}

/// What a [`Part`] is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// The start of a run: the turn's first, or one after a pause.
    Run,
    /// A phase, by its label.
    Phase(String),
    /// An agent call.
    Call {
        /// The agent that it starts with.
        agent: String,
        /// What it has written that is not for the session.
        scratch: String,
        /// Whether it is work beside the answer, or a phase's.
        is_task: bool,
    },
    /// Text that is headed for the session.
    Text(String),
    /// The reasoning of a call that answers.
    Reasoning(String),
    /// The reasoning of any other call.
    ScratchReasoning(String),
    /// A tool call, or anything else that waits for the person.
    Tool(Box<Tool>),
    /// A source that the answer cites.
    Source(Box<Citation>),
    /// A typed answer, as far as it is written.
    Fields(Value),
    /// A message that the person has sent while the turn ran.
    Steering(String),
}

/// A tool call. A question is a call of the tool `ask`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tool {
    /// The tool's name.
    pub name: String,
    /// The model's id for the call.
    pub call_id: String,
    /// Its JSON so far. `None` if the person may not see it.
    pub arguments: Option<String>,
    /// False while the model writes it, and while it waits for its approval.
    pub has_started: bool,
    /// `None` until there is one, and if the person may not see it.
    pub result: Option<String>,
    /// Whether it has answered with an error or was declined, and so was not cut short.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// What it has reported last.
    pub progress: Option<Value>,
    /// What it has asked of the person.
    pub request: Option<Request>,
}

/// What a paused turn asks of the person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The id that a decision names.
    pub id: String,
    /// What is wanted.
    pub kind: RequestKind,
    /// Whether the person has agreed or answered, once they have decided.
    pub is_granted: Option<bool>,
}

/// What a [`Request`] wants.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    /// A yes or no.
    Approval {
        /// Set if it has been started before, and may have taken effect.
        warning: Option<String>,
    },
    /// The result of a tool that runs in the browser.
    BrowserTool,
    /// An answer. The arguments are `question`, the answer's `schema`, and the flow's `data`.
    Question,
}

impl Part {
    /// Whether a [thread](crate::thread) keeps and sends it. Scratch work stays on the server.
    pub fn is_public(&self) -> bool {
        let is_scratch = matches!(
            self.content,
            Content::Call { .. } | Content::ScratchReasoning(_)
        );
        !is_scratch && self.state != State::Removed
    }

    /// Its tool call, if it is one.
    pub fn tool(&self) -> Option<&Tool> {
        match &self.content {
            Content::Tool(tool) => Some(tool),
            _ => None,
        }
    }

    /// For a turn that has refused an answer, and is still paused: opens it again if it was answered.
    pub(crate) fn ask_again(&mut self) {
        const REMARK: &str = "That answer did not fit. ";
        if let (Content::Tool(tool), State::Waiting) = (&mut self.content, self.state)
            && let Some(request) = tool.request.as_mut().filter(|_| !tool.has_started)
        {
            request.is_granted = None;
        }
        if let (Content::Tool(tool), State::Waiting) = (&mut self.content, self.state)
            && tool.result.take().is_some()
        {
            let mut asked = tool.input();
            let is_question = tool
                .request
                .as_ref()
                .is_some_and(|it| it.kind == RequestKind::Question);
            if let (Some(question), true) = (asked["question"].as_str(), is_question) {
                asked["question"] =
                    format!("{REMARK}{}", question.trim_start_matches(REMARK)).into();
                tool.arguments = Some(asked.to_string());
            }
        }
    }

    /// Whether `later` can be this part after more events.
    pub(super) fn leads_to(&self, later: &Self) -> bool {
        let is_alike = match (&self.content, &later.content) {
            (Content::Text(text), Content::Text(more))
            | (Content::Reasoning(text), Content::Reasoning(more)) => more.starts_with(text),
            (Content::Tool(tool), Content::Tool(same)) => tool.name == same.name,
            (content, other) => std::mem::discriminant(content) == std::mem::discriminant(other),
        };
        is_alike && self.id == later.id
    }
}

impl Tool {
    /// What to show for a call whose part has failed.
    pub fn error_text(&self) -> &str {
        match &self.result {
            Some(result) => result,
            None if self.is_error => "This ended with an error.",
            None => "This did not finish, and may or may not have taken effect.",
        }
    }

    /// Its arguments as JSON: an empty object if they are hidden or malformed.
    pub fn input(&self) -> Value {
        let parsed = self
            .arguments
            .as_deref()
            .and_then(|json| serde_json::from_str(json).ok());
        parsed.unwrap_or_else(|| Value::Object(Default::default()))
    }

    /// Whether the person has refused its approval.
    pub fn is_denied(&self) -> bool {
        self.request
            .as_ref()
            .is_some_and(|request| request.is_approval() && request.is_granted == Some(false))
    }
}

impl Request {
    /// Whether it wants a yes or no.
    pub fn is_approval(&self) -> bool {
        matches!(self.kind, RequestKind::Approval { .. })
    }
}
