//! A store with recorded turns of every kind, for the inspector's tests in a browser.

use anyhow::Result;
use callspec::engine::{Completion, Engine, Request};
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use callspec::{BoxFuture, Prices, Usage, Value};

use crate::database;

const MARKUP: &str = "<img src=x onerror=document.title='run'><i>slanted</i>";
const LARGE_TURN_CALLS: usize = 600;

/// A model that costs money, and has three quarters of its input in its cache.
struct Priced(ScriptedEngine);

impl Engine for Priced {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, callspec::Result<Completion>> {
        Box::pin(async move {
            let mut reply = self.0.respond(request).await?;
            reply.usage = Usage::tokens(1000, 100);
            reply.usage.cached_input_tokens = 750;
            Ok(reply)
        })
    }

    fn prices(&self, _: &str) -> Option<Prices> {
        Some(Prices::new(10.0, 50.0).cached(1.0))
    }
}

fn member(name: &str, model: &str) -> Result<Agent> {
    let script = ScriptedEngine::from_fn(|sent| {
        let step = match (&*sent.prompt(), sent.tool_result()) {
            (prompt, _) if prompt.contains("<summary>") => {
                Step::text("<summary>They wrote at length.</summary>")
            }
            ("Pay, then fail" | "Refund order 7", None) => {
                Step::call("refund", r#"{"order":1234567890123456789}"#)
            }
            ("Pay, then fail" | "part 555", _) => Step::fail("overloaded"),
            ("Where is my parcel?", None) if sent.model == "house-small" => {
                Step::call("track", "{}")
            }
            (prompt, _) => Step::text(format!("About {prompt}")),
        };
        step.after(std::time::Duration::from_millis(2))
    });
    let track = FunctionTool::new("track", "Find a parcel.", async |_: Value| {
        Ok(format!("{}the end", "depot ".repeat(6000)))
    });
    let refund = FunctionTool::new("refund", "Pay money back.", async |_: Value| Ok("paid"));
    let refund = refund.needs_approval_if(|_: Value| Scope::current().owner() == Some("bo"));
    let member = agent(name)
        .model(model)
        .engine(Priced(script))
        .instructions(format!("You are the {name}."));
    Ok(member.tool(track.read_only()).tool(refund).build()?)
}

pub(crate) async fn write(location: &str) -> Result<()> {
    let team = (
        member("Scout", "house-small")?,
        member("Writer", "house-large")?,
    );
    let desk = Runner::flow_with(team, async |(scout, writer), message: String| {
        if message == "Where is my parcel?" {
            phase("Research", scout.call(&message)).await?;
        }
        for part in (0..LARGE_TURN_CALLS).filter(|_| message == "A large one") {
            let _ = scout.call(format!("part {part}")).isolated().await;
        }
        phase("Answer", writer.call(message)).persist().await
    });
    let unrecorded = desk.store(database::open(location).await?);
    unrecorded.run("plain", "Not on record").await?;

    let desk = unrecorded.observer(Recorder::new());
    for number in 0..60 {
        desk.run(format!("many-{number}"), "Hello")
            .owner("cy")
            .await?;
    }
    for message in ["Hello", "Where is my parcel?", MARKUP] {
        desk.run("parcel", message).owner("ana").await?;
    }
    let _ = desk.run("failing", "Pay, then fail").owner("ana").await;
    desk.run("waiting", "Refund order 7")
        .owner("bo")
        .or_pause()
        .await?;
    desk.run("large", "A large one").await?;
    let thrifty = RunConfig::new().compaction(Compaction::new().threshold(1500));
    for message in ["long ".repeat(700), "Go on".into()] {
        desk.run("long", message)
            .run_config(thrifty.clone())
            .await?;
    }
    desk.flush().await;
    Ok(())
}
