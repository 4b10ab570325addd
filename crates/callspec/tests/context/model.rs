//! A model with a context limit, whose summaries keep every fact that it was shown.

use std::collections::BTreeSet;

use callspec::engine::{Completion, Engine, Request};
use callspec::error::{ProviderError, ProviderErrorKind};
use callspec::testkit::transcript;
use callspec::{BoxFuture, Usage};

use super::*;

/// Read one of several files.
#[tool]
pub(crate) async fn read(left: u32, tokens: usize) -> String {
    format!(
        "FACT-file{left} next {} {tokens} {}",
        left - 1,
        filler(tokens)
    )
}

pub(crate) fn filler(tokens: usize) -> String {
    "abc ".repeat(tokens)
}

pub(crate) fn facts_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    // In JSON, a word may follow the `n` of an escaped line end.
    words
        .filter_map(|word| Some(&word[word.find("FACT-")?..]))
        .collect()
}

pub(crate) fn asks_for_summary(text: &str) -> bool {
    text.contains("Request from the application")
}

/// On `next N TOKENS` at the start of the newest item it reads N files. Otherwise it answers, with
/// all the facts that it sees if it has read files or is told to recall.
pub(crate) fn reply_to(whole: &str, newest: &str) -> Step {
    let facts = Vec::from_iter(facts_in(whole)).join(" ");
    if asks_for_summary(newest) {
        return Step::text(format!("<summary>Known: {facts}</summary>"));
    }
    let order = newest.rsplit_once("next ").map(|(_, order)| order);
    let mut numbers = order
        .unwrap_or_default()
        .split(' ')
        .map_while(|word| word.parse::<u32>().ok());
    match (numbers.next(), numbers.next()) {
        (Some(left @ 1..), Some(tokens)) => {
            Step::call("read", json!({ "left": left, "tokens": tokens }))
        }
        _ if order.is_some() || newest.contains("recall") => Step::text(facts),
        _ => Step::text("Noted."),
    }
}

#[derive(Clone)]
pub(crate) struct Model {
    /// It gets only the requests that fit.
    pub(crate) script: ScriptedEngine,
    window: u64,
    states_window: bool,
    /// The sizes of the requests that did not.
    pub(crate) refused: Log<u64>,
}

impl Model {
    pub(crate) fn new(window: u64) -> Self {
        Self::except(window, |_| None)
    }

    /// `exception` may reply in place of the usual script.
    pub(crate) fn except(
        window: u64,
        exception: impl Fn(&Sent) -> Option<Step> + Send + Sync + 'static,
    ) -> Self {
        let script = ScriptedEngine::from_fn(move |sent| {
            let lines = sent.transcript();
            exception(sent).unwrap_or_else(|| reply_to(&lines.join(" "), lines.last().unwrap()))
        });
        Self {
            script,
            window,
            states_window: true,
            refused: Log::new(),
        }
    }

    /// Its refusals state no number.
    pub(crate) fn terse(self) -> Self {
        Self {
            states_window: false,
            ..self
        }
    }

    /// An agent that has to find the window out.
    pub(crate) fn agent(&self) -> AgentBuilder {
        agent("Reader")
            .engine(self.clone())
            .tool(read().read_only())
    }

    /// An agent that is told the window.
    pub(crate) fn informed(&self) -> AgentBuilder {
        self.agent()
            .compaction(Compaction::new().window(self.window as u32))
    }

    pub(crate) fn runner(&self) -> Runner {
        Runner::agent(&self.informed().build().unwrap()).max_turns(1000)
    }

    pub(crate) fn summaries(&self) -> Vec<Sent> {
        let mut sent = self.script.sent();
        sent.retain(is_summary);
        sent
    }

    pub(crate) fn last_sent(&self) -> String {
        last_sent(&self.script).join("\n")
    }
}

pub(crate) fn is_summary(sent: &Sent) -> bool {
    asks_for_summary(&sent.prompt())
}

impl Engine for Model {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            // More than callspec estimates, as for most text that is not English.
            let tokens = transcript(request.history()).concat().len() as u64 * 2 / 7 + 50;
            if tokens > self.window {
                self.refused.push(tokens);
                let mut error = ProviderError::new(ProviderErrorKind::ContextOverflow, "too long");
                error.context_window = self.states_window.then_some(self.window as u32);
                return Err(error.into());
            }
            let mut completion = self.script.respond(request).await?;
            completion.usage = Usage::tokens(tokens, completion.item.estimated_tokens());
            Ok(completion)
        })
    }
}
