//! A scripted agent that does one thing of each kind that a front end has to show.

use std::time::Duration;

use callspec::Role;
use callspec::ai_sdk::client_tool;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Sent, Step};

const PACE: Duration = Duration::from_millis(100);

/// Get the weather in a city.
#[tool]
async fn get_weather(scope: &Scope, city: String) -> String {
    scope.progress("Looking out of the window");
    format!("It is sunny in {city}.")
}

/// Pay money back.
#[tool]
async fn refund(euros: u64) -> String {
    format!("Refunded {euros} euros.")
}

#[data]
struct Opinion {
    /// From 1 to 5
    stars: u8,
    remark: String,
}

/// Ask the person what they think.
#[tool]
async fn survey() -> Result<String> {
    match ask::<Opinion>("How did we do?").await {
        Ok(Opinion { stars, remark }) => Ok(format!("Thanks for {stars} stars: {remark}")),
        Err(Error::Declined(_)) => Ok("Another time, then.".into()),
        Err(error) => Err(error),
    }
}

#[data]
struct NoArguments {}

pub(crate) fn agent() -> Result<Agent> {
    let time_zone = client_tool::<NoArguments>("get_time_zone", "Get the browser's time zone.");
    callspec::agent("Scenario")
        .engine(ScriptedEngine::from_fn(reply))
        .tool(get_weather().read_only())
        .tool(refund().needs_approval())
        .tool(survey().read_only())
        .tool(time_zone.read_only())
        .build()
}

fn reply(sent: &Sent) -> Step {
    if let Some(result) = sent.tool_result() {
        return Step::text(result);
    }
    let prompt = sent.prompt();
    match prompt.trim() {
        "hello" => Step::text("Hello there."),
        "time zone" => Step::call("get_time_zone", "{}"),
        "count" => Step::text(String::from_iter(
            (1..=40).map(|number| format!("{number} ")),
        ))
        .paced(PACE),
        "recall" => Step::text(earlier_messages(sent).join(" | ")),
        "fail" => Step::fail("secret-detail"),
        "hang" => Step::text("").then_hang(),
        "break" => Step::text("It began so well")
            .paced(PACE)
            .then_fail("secret-detail"),
        "think" => Step::text("Four.").reasoning("Two and two make four."),
        "cite" => Step::text("Rust has traits.").cite("https://www.rust-lang.org/", "Rust"),
        "survey" => Step::call("survey", "{}"),
        text if let Some(city) = text.strip_prefix("weather in ") => {
            Step::call("get_weather", json!({ "city": city }))
        }
        text if let Some(Ok(euros)) = text.strip_prefix("refund ").map(str::parse::<u64>) => {
            Step::call("refund", json!({ "euros": euros }))
        }
        "files" | "" => Step::text(format!("Files: {}", file_names(sent).join(", "))),
        text => Step::text(text.strip_prefix("say ").unwrap_or(text)),
    }
}

fn user_messages(sent: &Sent) -> Vec<&Item> {
    sent.history
        .iter()
        .filter(|item| item.role == Role::User)
        .collect()
}

fn earlier_messages(sent: &Sent) -> Vec<String> {
    let mut messages = user_messages(sent);
    messages.pop();
    messages
        .into_iter()
        .map(|item| item.text().into_owned())
        .collect()
}

fn file_names(sent: &Sent) -> Vec<String> {
    let newest = user_messages(sent).pop().into_iter();
    newest
        .flat_map(Item::media)
        .map(|file| file.name.clone().unwrap_or_default())
        .collect()
}
