use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::engine::{Completion, Engine, Finish, Request};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{
    BoxFuture, Error, History, Item, ModelSettings, Part, Prices, Result, Role, ToolCall,
    ToolChoice, Usage,
};
use callspec_util::lock;

type Script = dyn Fn(&Sent) -> Option<Step> + Send + Sync;

/// An engine that answers from a script, and records what it was sent. Clones share both.
#[derive(Clone)]
pub struct ScriptedEngine {
    script: Arc<Script>,
    sent: Arc<Mutex<Vec<Sent>>>,
    prices: Option<Prices>,
}

/// One request to a [`ScriptedEngine`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Sent {
    /// The model's name.
    pub model: String,
    /// The instructions.
    pub instructions: String,
    /// The conversation.
    pub history: History,
    /// The tools' names.
    pub tools: Vec<String>,
    /// The model settings.
    pub settings: ModelSettings,
    /// The tool choice of this step.
    pub tool_choice: Option<ToolChoice>,
    /// Whether a stream was asked for.
    pub stream: bool,
}

/// One reply of a scripted model. It uses 10 input and 5 output tokens, and streams word by word.
#[derive(Debug, Clone)]
#[must_use]
pub struct Step {
    pub(crate) completion: Completion,
    pub(crate) error: Option<ProviderError>,
    pub(crate) delay: Duration,
    pub(crate) pace: Duration,
    pub(crate) hangs: bool,
}

impl ScriptedEngine {
    /// Gives these replies in order. A request past the last fails.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        let steps = Mutex::new(VecDeque::from_iter(steps));
        Self {
            script: Arc::new(move |_| lock(&steps).pop_front()),
            sent: Arc::default(),
            prices: None,
        }
    }

    /// Replies with what `reply` makes of each request.
    pub fn from_fn(reply: impl Fn(&Sent) -> Step + Send + Sync + 'static) -> Self {
        Self {
            script: Arc::new(move |sent| Some(reply(sent))),
            sent: Arc::default(),
            prices: None,
        }
    }

    /// Gives its replies a cost, as a budget in dollars needs.
    #[must_use]
    pub fn priced(self, prices: Prices) -> Self {
        Self {
            prices: Some(prices),
            ..self
        }
    }

    /// The requests so far.
    pub fn sent(&self) -> Vec<Sent> {
        lock(&self.sent).clone()
    }
}

impl Engine for ScriptedEngine {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        let sent = Sent {
            model: request.model().to_owned(),
            instructions: request.instructions().to_owned(),
            history: request.history().clone(),
            tools: request
                .tools()
                .iter()
                .map(|tool| tool.name.clone())
                .collect(),
            settings: request.settings().clone(),
            tool_choice: request.tool_choice().cloned(),
            stream: request.stream(),
        };
        let step = (self.script)(&sent);
        lock(&self.sent).push(sent);
        Box::pin(async move {
            let step =
                step.ok_or_else(|| Error::Config("the scripted engine has no step left".into()))?;
            pause(step.delay).await;
            let item = &step.completion.item;
            let deltas = request.deltas();
            deltas.reasoning(&item.reasoning());
            if request.stream() {
                for word in item.text().split_inclusive(' ') {
                    deltas.text(word);
                    deltas.ready().await;
                    pause(step.pace).await;
                }
            }
            if step.hangs {
                std::future::pending::<()>().await;
            }
            match step.error {
                Some(error) => Err(error.into()),
                None => Ok(step.completion),
            }
        })
    }

    fn provider(&self) -> &str {
        "scripted"
    }

    fn prices(&self, _: &str) -> Option<Prices> {
        self.prices
    }
}

pub(crate) async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

impl Sent {
    /// The newest message of the user.
    pub fn prompt(&self) -> String {
        self.history
            .iter()
            .rfind(|item| item.role == Role::User)
            .map(Item::text)
            .unwrap_or_default()
            .into_owned()
    }

    /// The first tool result, if the conversation ends with tool results.
    pub fn tool_result(&self) -> Option<&str> {
        let result = self.history.last()?.tool_results().next()?;
        Some(&result.text)
    }

    /// See [`transcript`].
    pub fn transcript(&self) -> Vec<String> {
        transcript(&self.history)
    }
}

/// A conversation as lines to compare, without its reasoning: `user: Hi`, `assistant: Hello`,
/// `media: image/png`, `call: add({"a":1})` and `result: 1`.
pub fn transcript(history: &History) -> Vec<String> {
    let line = |item: &Item, part: &Part| match part {
        Part::Text { text, .. } if item.role == Role::User => Some(format!("user: {text}")),
        Part::Text { text, .. } => Some(format!("assistant: {text}")),
        Part::Media(media) => Some(format!("media: {}", media.mime_type)),
        Part::ToolCall(call) => Some(format!("call: {}({})", call.name, call.arguments)),
        Part::ToolResult(result) => Some(format!("result: {}", result.text)),
        Part::Summary(summary) => Some(format!("note: {}", summary.render())),
        Part::Effects(note) => Some(format!("note: {}", note.render(|_| true))),
        _ => None,
    };
    history
        .iter()
        .flat_map(|item| item.parts.iter().filter_map(move |part| line(item, part)))
        .collect()
}

impl Step {
    /// Answers with `text`. For a typed answer, give its JSON.
    pub fn text(text: impl ToString) -> Self {
        let text = text.to_string();
        let parts = if text.is_empty() {
            Vec::new()
        } else {
            vec![Part::text(text)]
        };
        let mut completion = Completion::new(Item::new(Role::Assistant, parts));
        completion.usage = Usage::tokens(10, 5);
        Self {
            completion,
            error: None,
            delay: Duration::ZERO,
            pace: Duration::ZERO,
            hangs: false,
        }
    }

    /// Calls a tool with these JSON arguments.
    pub fn call(tool: &str, arguments: impl ToString) -> Self {
        Self::text("").and_call(tool, arguments)
    }

    /// Fails as an overloaded provider does.
    pub fn fail(message: &str) -> Self {
        Self::text("").then_fail(message)
    }

    /// Also calls this tool.
    pub fn and_call(mut self, tool: &str, arguments: impl ToString) -> Self {
        let id = format!("call_{:016x}", fastrand::u64(..));
        let call = ToolCall::new(id, tool, arguments.to_string());
        self.completion.item.parts.push(Part::ToolCall(call));
        self
    }

    /// Thinks this first.
    pub fn reasoning(mut self, text: &str) -> Self {
        let reasoning = Part::Reasoning {
            text: text.to_owned(),
            opaque: None,
        };
        self.completion.item.parts.insert(0, reasoning);
        self
    }

    /// Adds a citation of a web page.
    pub fn cite(mut self, url: &str, title: &str) -> Self {
        let mut citation = Box::<callspec_core::Citation>::default();
        (citation.url, citation.title) = (Some(url.into()), Some(title.into()));
        self.completion.item.parts.push(Part::Citation(citation));
        self
    }

    /// Ends as cut off or refused.
    pub fn finish(mut self, finish: Finish) -> Self {
        self.completion.finish = finish;
        self
    }

    /// Waits this long before it starts.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Waits this long after each streamed word.
    pub fn paced(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    /// Streams its text, then fails.
    pub fn then_fail(self, message: &str) -> Self {
        Self {
            error: Some(ProviderError::new(ProviderErrorKind::Unavailable, message)),
            ..self
        }
    }

    /// Streams its text, then never ends.
    pub fn then_hang(self) -> Self {
        Self {
            hangs: true,
            ..self
        }
    }
}

impl fmt::Debug for ScriptedEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedEngine")
            .field("requests", &lock(&self.sent).len())
            .finish_non_exhaustive()
    }
}
