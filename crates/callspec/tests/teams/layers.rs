//! Layers around model requests.

use callspec::BoxFuture;
use callspec::engine::{Completion, Finish};
use callspec::layer::{Layer, ModelRequest, ModelResponse, Next};
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

use crate::common::*;
use crate::{cast, logging, transfer};

/// Sends a request again if it failed or was cut off.
struct Retry;

impl Layer for Retry {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        Box::pin(async move {
            match next.run(request.clone()).await {
                Ok(response) if response.completion.finish == Finish::Complete => Ok(response),
                _ => next.run(request).await,
            }
        })
    }
}

/// Answers in the model's place.
struct Canned;

impl Layer for Canned {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        _: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        Box::pin(async { Ok(request.respond(Completion::new(Item::assistant("the secret")))) })
    }
}

fn noting<L: Layered>(layered: L, name: &'static str, log: &Log<String>) -> L {
    let before = log.clone();
    let after = log.clone();
    layered
        .before_model(async move |_, _| {
            before.push(format!("> {name}"));
            Ok(())
        })
        .after_model(async move |_, _| {
            after.push(format!("< {name}"));
            Ok(())
        })
}

#[tokio::test(start_paused = true)]
async fn layers_run_from_the_runner_inwards_and_hooks_see_what_is_sent() -> Result<()> {
    let log = Log::new();
    let (member, _) = cast([Step::text("Done.")]);
    let hook_log = log.clone();
    let clerk = noting(member("Clerk"), "agent", &log)
        .before_model(async |request, _| {
            request.history_mut().push(Item::user("added"));
            Ok(())
        })
        .hook(move |point| {
            if let Hook::ModelStart { history, .. } = point {
                hook_log.push(format!("hook {}", history.last().unwrap().text()));
            }
            async { Ok(()) }
        })
        .build()?;
    let for_call = noting(RunConfig::new(), "call", &log);
    let runner = Runner::flow(move |message| clerk.call(message).run_config(for_call))
        .run_config(noting(RunConfig::new(), "runner", &log));

    runner
        .run("s", "Go")
        .run_config(noting(RunConfig::new(), "turn", &log))
        .await?;
    assert_eq!(
        log.all().join(" "),
        "> runner > turn > call > agent hook added < agent < call < turn < runner"
    );
    assert_eq!(stored(&runner).await, ["user: Go", "assistant: Done."]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_change_is_for_one_request_unless_it_is_made_to_last() -> Result<()> {
    let log = Log::new();
    let look = || Step::call("look", "{}");
    let (member, engine) = cast([look(), look(), look(), Step::text("Done.")]);
    let clerk = member("Clerk")
        .model("small")
        .tool(logging("look", &log))
        .before_model(async |request, scope| match scope.usage().requests {
            1 => {
                request.set_model("large");
                request.set_instructions("Think.");
                Ok(())
            }
            2 => request.change_for_call(|request| {
                request.set_instructions("Wrap up.");
                request
                    .history_mut()
                    .retain(|item| item.tool_results().next().is_none());
                Ok(())
            }),
            _ => Ok(()),
        })
        .build()?;

    let reply = clerk.call("Go").detailed().await?;
    let sent = engine.sent();
    let seen: Vec<_> = sent
        .iter()
        .map(|sent| (&*sent.model, &*sent.instructions, sent.history.len()))
        .collect();
    assert_eq!(
        seen,
        [
            ("small", "Secret brief of Clerk", 1),
            ("large", "Think.", 3),
            // The calls went with their results.
            ("small", "Wrap up.", 1),
            ("small", "Wrap up.", 3),
        ]
    );
    assert_eq!(reply.items.len(), 8, "the call keeps what was really said");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_the_tools_that_a_request_offered_can_run() -> Result<()> {
    let log = Log::new();
    let both = || Step::call("look", "{}").and_call("write", "{}");
    let (member, engine) = cast([both(), both(), Step::text("Done.")]);
    let write = logging("write", &log);
    let clerk = member("Clerk")
        .tool(logging("look", &log))
        .before_model(async move |request, scope| {
            if scope.usage().requests == 1 {
                request.retain_tools(|tool| tool.name != "look");
                request.add_tool(write.clone())?;
            }
            Ok(())
        })
        .build()?;

    clerk.call("Go").await?;
    assert_eq!(log.all(), ["look", "write"]);
    let offered: Vec<_> = engine.sent().into_iter().map(|sent| sent.tools).collect();
    assert_eq!(offered, [["look"], ["write"], ["look"]]);
    assert!(last_sent(&engine).contains(&r#"result: There is no tool named "look"."#.into()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handoff_keeps_a_lasting_history_and_drops_the_rest() -> Result<()> {
    let (member, engine) = cast([transfer("billing"), Step::text("Done.")]);
    let front = member("Front")
        .handoff(&member("Billing").build()?)
        .before_model(async |request, _| {
            request.change_for_call(|request| {
                request.set_instructions("Changed.");
                *request.history_mut() = [Item::user("Summary")].into();
                Ok(())
            })
        })
        .build()?;

    front.call("A long story").await?;
    assert_eq!(engine.sent()[1].instructions, "Secret brief of Billing");
    assert_eq!(last_sent(&engine)[0], "user: Summary");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_retry_takes_its_text_back_and_counts_against_the_budget() -> Result<()> {
    let steps = || {
        [
            Step::text("Half an").then_fail("gone"),
            Step::text("Whole."),
        ]
    };
    let (member, _) = cast(steps());
    let runner = Runner::agent(&member("Clerk").layer(Retry).build()?);
    let events = Log::new();
    let reply = runner
        .run("s", "Go")
        .stream()
        .on_event(events.handler())
        .await?;
    assert_eq!(reply.usage.requests, 2);
    let retried = events
        .kinds()
        .iter()
        .position(|kind| kind == "retrying")
        .unwrap();
    assert_eq!(events.kinds()[retried - 1], "text_delta");
    assert_eq!(events.text(), "Half anWhole.");

    let (member, engine) = cast(steps());
    let call = member("Clerk").layer(Retry).build()?.call("Go");
    refusal(
        call.budget(Budget::new().requests(1)).await,
        "budget of 1 model requests",
    );
    assert_eq!(engine.sent().len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_layer_can_mend_a_reply_that_was_cut_off() -> Result<()> {
    let (member, _) = cast([
        Step::text("Half").finish(Finish::Truncated),
        Step::text("Whole."),
    ]);
    assert_eq!(
        member("Clerk").layer(Retry).build()?.call("Go").await?,
        "Whole."
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nobody_sees_a_reply_before_a_layer_has_changed_it() -> Result<()> {
    let (member, _) = cast([Step::text("Card 4111 is yours.")]);
    let clerk = member("Clerk").after_model(async |reply, _| {
        reply.item = Item::assistant(reply.item.text().replace("4111", "****"));
        Ok(())
    });
    let runner = Runner::agent(&clerk.build()?);
    let events = Log::new();
    runner
        .run("s", "Go")
        .stream()
        .on_event(events.handler())
        .await?;
    assert_eq!(events.text(), "Card **** is yours.");
    assert!(!json!(events.all()).to_string().contains("4111"));
    assert_eq!(stored(&runner).await[1], "assistant: Card **** is yours.");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_a_layer_wrote_still_meets_the_guardrails() -> Result<()> {
    let (member, engine) = cast([]);
    assert_eq!(
        member("Clerk").layer(Canned).build()?.call("Go").await?,
        "the secret"
    );

    let no_secrets = Guardrail::output("no secrets", async |_| Ok(Verdict::reject("it tells")));
    let runner = Runner::agent(
        &member("Clerk")
            .layer(Canned)
            .guardrail(no_secrets)
            .build()?,
    );
    let events = Log::new();
    refusal(
        runner
            .run("s", "Go")
            .stream()
            .on_event(events.handler())
            .await,
        "it tells",
    );
    assert_eq!(events.text(), "");
    assert!(engine.sent().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_inside_a_layer_skips_it_and_leaves_nothing_in_the_session() -> Result<()> {
    let (clerk, engine) = echo();
    let helper = clerk.clone();
    let config = RunConfig::new().before_model(async move |request, _| {
        request.set_instructions(helper.call("hint").await?);
        Ok(())
    });
    let runner = Runner::agent(&clerk).run_config(config);
    assert_eq!(runner.run("s", "Go").await?.usage.requests, 2);
    assert_eq!(engine.sent()[1].instructions, "re hint");
    assert_eq!(stored(&runner).await, ["user: Go", "assistant: re Go"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_serialised_asks_the_same_of_another_engine() -> Result<()> {
    let saved = Log::new();
    let log = saved.clone();
    let (member, first) = cast([Step::text("Done.")]);
    let clerk = member("Clerk")
        .model("small")
        .settings(
            ModelSettings::new()
                .temperature(0.5)
                .tool_choice(ToolChoice::Required),
        )
        .tool(logging("look", &Log::new()))
        .before_model(async move |request, _| {
            log.push(serde_json::to_string(request)?);
            Ok(())
        });
    clerk.build()?.call("Go").await?;

    let second = ScriptedEngine::new([Step::text("Again.")]);
    let request: ModelRequest = serde_json::from_str(&saved.pop())?;
    assert_eq!(request.send(&second).await?.item.text(), "Again.");
    assert_eq!(
        format!("{:?}", second.sent()),
        format!("{:?}", first.sent())
    );
    Ok(())
}
