//! Stands in for the models and for the web, so that the example runs with no key.

use std::time::Duration;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Sent, Step};
use callspec::{Prices, Role};

const QUESTIONS: u32 = 8;

/// Search the web.
#[tool]
async fn search(query: String) -> String {
    tokio::time::sleep(Duration::from_secs(1)).await;
    format!("On {query}: {}", "This page says little. ".repeat(60))
}

fn scripted(name: &str, reply: fn(&Sent) -> Step) -> AgentBuilder {
    let engine = ScriptedEngine::from_fn(reply).priced(Prices::new(300.0, 1500.0));
    agent(name).model("script").engine(engine)
}

pub(crate) fn scout() -> AgentBuilder {
    let reply = |sent: &Sent| match sent.tool_result() {
        None => Step::call("search", json!({ "query": sent.prompt() })),
        Some(page) => Step::text(page),
    };
    scripted("Scout", reply).tool(search().read_only())
}

/// Its threshold is low, so that a short run has a summary too.
pub(crate) fn lead() -> AgentBuilder {
    scripted("Lead", lead_on).compaction(Compaction::new().threshold(2000))
}

fn lead_on(sent: &Sent) -> Step {
    let topic = sent.prompt();
    if topic.contains("<summary>") {
        return Step::text("<summary>The scouts have found little so far.</summary>");
    }
    // A steering message follows the result that it has interrupted.
    let newest = sent.history.iter().rfind(|item| item.role != Role::User);
    let asked = match newest.and_then(|item| item.tool_results().next()) {
        Some(result) if result.name == "publish" => return Step::text(&result.text),
        Some(result) => result.text.split(' ').nth(2).and_then(|it| it.parse().ok()),
        None => Some(0),
    };
    match asked.map(|asked: u32| asked + 1) {
        Some(next @ ..=QUESTIONS) => Step::call(
            "ask_scout",
            json!({ "input": format!("part {next} of {topic}") }),
        ),
        _ => Step::call(
            "publish",
            json!({ "title": topic, "report": "Little is known." }),
        ),
    }
}
