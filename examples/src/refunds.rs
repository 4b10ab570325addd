//! A clerk whose larger refunds wait for a person.

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

const MOST_EUROS_UNASKED: u32 = 20;

#[data]
struct Amount {
    euros: u32,
}

/// Pay a customer back.
#[tool]
async fn refund(order: u32, euros: u32, scope: &Scope) -> String {
    // A payment service would be given this, and so pay once however often it is asked.
    let key = scope.idempotency_key().unwrap_or_default();
    format!("Refunded {euros} euros for order {order}, reference {key:.8}.")
}

/// Gives `base` the clerk's instructions and tool.
pub fn clerk(base: AgentBuilder) -> AgentBuilder {
    let guarded = refund().needs_approval_if(|Amount { euros }| euros > MOST_EUROS_UNASKED);
    base.instructions("You refund orders when customers ask.")
        .tool(guarded)
}

/// Stands in for a model: it refunds the first two numbers in a message as euros and order, and
/// looks up the time zone if it has a tool for that.
pub fn script() -> ScriptedEngine {
    ScriptedEngine::from_fn(|sent| {
        let prompt = sent.prompt();
        let numbers = Vec::from_iter(
            prompt
                .split(|c: char| !c.is_ascii_digit())
                .filter_map(|word| word.parse::<u32>().ok()),
        );
        match (sent.tool_result(), &numbers[..]) {
            (Some(result), _) => Step::text(result),
            (None, [euros, order, ..]) => {
                Step::call("refund", format!(r#"{{"order":{order},"euros":{euros}}}"#))
            }
            _ if prompt.contains("time zone") => Step::call("get_time_zone", "{}"),
            _ => Step::text("A script understands only this: Refund 80 euros for order 7."),
        }
    })
}
