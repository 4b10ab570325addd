//! A recorded turn as a test.

use callspec::BoxFuture;
use callspec::engine::{Completion, Engine, Request};
use callspec::testkit::Replay;

use super::*;

/// An engine that no replay may ask.
fn no_provider() -> ScriptedEngine {
    ScriptedEngine::from_fn(|_| panic!("the provider was asked"))
}

fn clerk(engine: ScriptedEngine, ledger: &Log<u32>) -> AgentBuilder {
    #[data]
    struct Refund {
        euros: u32,
    }
    let ledger = ledger.clone();
    let refund = FunctionTool::new("refund", "Pay back.", move |Refund { euros }| {
        ledger.push(euros);
        async move { Ok(format!("paid {euros}")) }
    });
    agent("Clerk")
        .engine(engine)
        .instructions("Be brief.\nBe kind.")
        .tool(refund.needs_approval_if(|Refund { euros }| euros > 50))
        .after_tool(async |result, _| {
            result.text = format!("<result>{}</result>", result.text);
            Ok(())
        })
}

fn paying(euros: u32) -> Step {
    Step::call("refund", json!({ "euros": euros }))
}

/// The second turn of a session, in which the clerk pays 5 euros.
async fn recorded() -> Result<Recording> {
    let engine = ScriptedEngine::new([Step::text("Hello."), paying(5), Step::text("Paid.")]);
    let runner = Runner::agent(&clerk(engine, &Log::new()).build()?).observer(Recorder::new());
    runner.run("s", "Hi").owner("ana").await?;
    runner.run("s", "Pay.").owner("ana").await?;
    export(&runner).await
}

#[tokio::test]
async fn a_file_plays_with_no_provider_and_pays_nothing() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    recorded().await?.save(&file)?;
    let saved_by_editor = format!(
        "\u{feff}{}",
        std::fs::read_to_string(&file)?.replace('\n', "\r\n")
    );
    std::fs::write(&file, saved_by_editor)?;

    let ledger = Log::new();
    let runner = Runner::agent(&clerk(no_provider(), &ledger).build()?);
    let reply = Replay::load(&file)?.run(&runner).await?;
    assert_eq!((&*reply.output, reply.usage.total_tokens()), ("Paid.", 30));
    assert!(ledger.all().is_empty() && stored(&runner).await.is_empty());

    assert_eq!(
        Replay::load(&file)?
            .live_tools(|_| true)
            .run(&runner)
            .await?
            .output,
        "Paid."
    );
    assert_eq!(ledger.all(), [5]);
    Ok(())
}

#[tokio::test]
async fn the_first_request_that_differs_is_a_diff_even_if_the_flow_catches_it() -> Result<()> {
    let changed = clerk(no_provider(), &Log::new())
        .instructions("Be brief.\nBe firm.")
        .build()?;
    let runner = flow(&changed, async |clerk, message| {
        Ok(clerk.call(message).await.unwrap_or_default())
    });
    let replay = Replay::new(&recorded().await?)?;
    let diff = replay.try_run(&runner).await.unwrap_err().to_string();
    assert!(
        diff.starts_with("request 1 of the turn, by \"Clerk\", differs"),
        "{diff}"
    );
    assert!(
        diff.contains(
            "\n instructions: Be brief.\n-instructions: Be kind.\n+instructions: Be firm.\n"
        ),
        "{diff}"
    );

    let lenient = replay.redact(|text| text.replace("firm", "kind"));
    assert_eq!(lenient.run(&runner).await?.output, "Paid.");
    Ok(())
}

#[tokio::test]
async fn a_request_too_many_or_too_few_is_a_difference() -> Result<()> {
    let replay = Replay::new(&recorded().await?)?;
    for (calls, words) in [(0, "was not made"), (2, "is not in the recording")] {
        let runner = flow(
            &clerk(no_provider(), &Log::new()).build()?,
            move |clerk, message| async move {
                for _ in 0..calls {
                    clerk.call(&message).await?;
                }
                Ok(())
            },
        );
        let difference = replay.try_run(&runner).await.unwrap_err().to_string();
        assert!(difference.contains(words), "{difference}");
    }
    Ok(())
}

#[tokio::test]
async fn a_turn_that_failed_fails_again_until_the_code_is_fixed() -> Result<()> {
    let desk = |engine, is_fixed: bool| {
        flow(
            &agent("Counter").engine(engine).build().unwrap(),
            move |counter, message| async move {
                let answer = counter.call(message).await?;
                let digits = if is_fixed {
                    answer.trim_end_matches('.')
                } else {
                    &answer
                };
                digits.parse::<u32>().map_err(Error::other)
            },
        )
    };
    let runner = desk(ScriptedEngine::new([Step::text("12.")]), false).observer(Recorder::new());
    refusal(runner.run("s", "How many?").await, "invalid digit");
    let replay = Replay::new(&export(&runner).await?)?;
    refusal(
        replay.run(&desk(no_provider(), false)).await,
        "invalid digit",
    );
    assert_eq!(replay.run(&desk(no_provider(), true)).await?.output, 12);
    Ok(())
}

#[tokio::test]
async fn pauses_get_their_decisions_and_a_retried_failure_is_passed_over() -> Result<()> {
    let desk = |engine| {
        flow(
            &clerk(engine, &Log::new()).build().unwrap(),
            async |clerk, message| {
                let done = clerk.call(message).await?;
                Ok(format!("{done} {}", ask::<u8>("Stars?").await?))
            },
        )
    };
    let steps = [paying(80), Step::fail("overloaded"), Step::text("Paid.")];
    let runner = desk(ScriptedEngine::new(steps)).observer(Recorder::new());
    runner.run("s", "Pay.").or_pause().await?;

    let less = Decision::approve_with(first_waiting(&runner).await?, json!({ "euros": 60 }));
    refusal(runner.resume("s", [less.clone()]).await, "overloaded");
    runner.resume("s", [less]).or_pause().await?;
    runner
        .resume("s", [Decision::answer(first_waiting(&runner).await?, 4)])
        .await?;

    let replay = Replay::new(&export(&runner).await?)?;
    assert_eq!(replay.run(&desk(no_provider())).await?.output, "Paid. 4");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn parallel_calls_sub_agents_handoffs_and_summaries_replay() -> Result<()> {
    let desk = |engine: ScriptedEngine| {
        let member = |name| agent(name).engine(engine.clone()).instructions(name);
        let expert = member("Expert").build().unwrap();
        let billing = member("Billing")
            .tool(expert.as_tool("ask", "Ask."))
            .build()
            .unwrap();
        let front = member("Front").handoff(&billing).build().unwrap();
        let runner = flow(&(front, expert), async |(front, expert), message| {
            let opinions =
                try_join_all([30, 10, 20].map(|delay| expert.call(delay.to_string()).isolated()))
                    .await?;
            front.call(format!("{message} {opinions:?}")).await
        });
        runner.run_config(RunConfig::new().compaction(Compaction::new().threshold(600)))
    };
    let engine = ScriptedEngine::from_fn(|sent| match (&*sent.instructions, sent.tool_result()) {
        _ if sent.prompt().contains("<summary>") => Step::text("<summary>Much.</summary>"),
        ("Expert", _) => Step::text(format!("on {}", sent.prompt()))
            .after(millis(sent.prompt().parse().unwrap_or(0))),
        ("Front", _) => Step::call("transfer_to_billing", "{}"),
        (_, Some("on this")) => Step::text("Settled."),
        _ => Step::call("ask", json!({ "input": "this" })),
    });
    let runner = desk(engine).observer(Recorder::new());
    runner
        .import(
            "s",
            [Item::user("word ".repeat(700)), Item::assistant("Noted.")],
        )
        .await?;
    for summaries in [1, 0] {
        runner.run("s", "Help.").await?;
        assert_eq!(
            details_of(&runner, SpanKind::SummaryRequest).await?.len(),
            summaries
        );
        let reply = Replay::new(&export(&runner).await?)?
            .run(&desk(no_provider()))
            .await?;
        assert_eq!(
            (&*reply.output, reply.agent.as_deref()),
            ("Settled.", Some("Billing"))
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn steering_messages_come_where_they_came() -> Result<()> {
    for moment in [500, 1500] {
        let engine = ScriptedEngine::from_fn(|sent| match sent.history.len() {
            1 => paying(5).after(SECOND),
            _ => Step::text(sent.prompt()).after(SECOND),
        });
        let runner = Runner::agent(&clerk(engine, &Log::new()).build()?).observer(Recorder::new());
        let running = runner.run("s", "Pay.").detach().await?;
        tokio::time::sleep(millis(moment)).await;
        runner.steer("s", "In French").await?;
        running.finish().await?;
        let replayed = Runner::agent(&clerk(no_provider(), &Log::new()).build()?);
        assert_eq!(
            Replay::new(&export(&runner).await?)?
                .run(&replayed)
                .await?
                .output,
            "In French"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_never_panics() -> Result<()> {
    if !under_caps() {
        return Ok(());
    }
    let file = tempfile::NamedTempFile::new()?;
    let whole = serde_json::to_string(&recorded().await?)?;
    let load = |text: &str| {
        std::fs::write(&file, text).unwrap();
        Replay::load(&file)
    };
    refusal(load(r#"{"format":9}"#), "format version 9");
    refusal(load(&"[".repeat(100_000)), "is no recorded turn");
    refusal(
        Replay::load("missing.json"),
        "missing.json is no recorded turn",
    );

    // Every reference leads to a value that has two of itself.
    let mut circular: callspec::Value = serde_json::from_str(&whole)?;
    for (key, value) in circular["content"].as_object_mut().unwrap() {
        *value = json!([{ "$content": key }, { "$content": key }]);
    }
    refusal(load(&circular.to_string()), "cannot be read");

    // No circle, but a terabyte.
    let mut doubling = circular;
    let link = |level: u32| json!({ "$content": format!("{level:032}") });
    let content = doubling["content"].as_object_mut().unwrap();
    for value in content.values_mut().filter(|value| value.is_array()) {
        *value = link(20);
    }
    content.insert(format!("{:032}", 0), "x".repeat(1 << 20).into());
    for level in 1..=20 {
        content.insert(
            format!("{level:032}"),
            json!([link(level - 1), link(level - 1)]),
        );
    }
    refusal(load(&doubling.to_string()), "too large");

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut damaged = whole.clone().into_bytes();
        let place = random.usize(..damaged.len());
        damaged[place] = *random.choice(b"0197a\"{[").unwrap();
        let _ = load(&String::from_utf8_lossy(&damaged));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_flow_gave_up_on_is_given_up_on_again() -> Result<()> {
    let runner = |engine| -> Result<Runner> {
        let clerk = agent("Clerk").engine(engine).build()?;
        Ok(flow(
            &clerk,
            async |clerk, message| match tokio::time::timeout(millis(5000), clerk.call(message))
                .await
            {
                Ok(answer) => answer,
                Err(_) => clerk.call("Be brief.").await,
            },
        ))
    };
    let steps = [
        Step::text("Late.").after(millis(60_000)),
        Step::text("Brief."),
    ];
    let first = runner(ScriptedEngine::new(steps))?.observer(Recorder::new());
    first.run("s", "Hi").await?;
    let replay = Replay::new(&export(&first).await?)?;
    assert_eq!(replay.run(&runner(no_provider())?).await?.output, "Brief.");
    Ok(())
}

#[tokio::test]
async fn a_tools_attachments_are_played_and_compared() -> Result<()> {
    let runner = |engine, pixel: u8| -> Result<Runner> {
        let look = FunctionTool::new("look", "Look.", move |_: callspec::Value| async move {
            Ok(callspec::tool::ToolOutput::text("Seen.").with(Media::bytes("image/png", [pixel])))
        });
        Ok(Runner::agent(
            &agent("Clerk").engine(engine).tool(look).build()?,
        ))
    };
    let steps = [Step::call("look", "{}"), Step::text("Red.")];
    let first = runner(ScriptedEngine::new(steps), 1)?.observer(Recorder::new());
    first.run("s", "Hi").await?;
    let replay = Replay::new(&export(&first).await?)?;
    let changed = runner(no_provider(), 2)?;
    assert_eq!(replay.run(&changed).await?.output, "Red.");
    let difference = replay
        .live_tools(|_| true)
        .try_run(&changed)
        .await
        .unwrap_err();
    assert!(difference.to_string().contains("+attachment: image/png"));
    Ok(())
}

#[tokio::test]
async fn calls_that_share_an_id_get_their_own_results() -> Result<()> {
    /// Gives every call one id, as some servers do.
    struct SameId(ScriptedEngine);
    impl Engine for SameId {
        fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
            Box::pin(async move {
                let mut reply = self.0.respond(request).await?;
                if let Some(callspec::Part::ToolCall(call)) = reply.item.parts.first_mut() {
                    call.id = "call_0".into();
                }
                Ok(reply)
            })
        }
    }
    let engine = SameId(ScriptedEngine::new([
        paying(5),
        paying(7),
        Step::text("Paid."),
    ]));
    let original = clerk(no_provider(), &Log::new()).engine(engine).build()?;
    let runner = Runner::agent(&original).observer(Recorder::new());
    runner.run("s", "Pay twice.").await?;

    let changed = Runner::agent(&clerk(no_provider(), &Log::new()).build()?);
    let reply = Replay::new(&export(&runner).await?)?.run(&changed).await?;
    let results = reply.items.iter().flat_map(Item::tool_results);
    let texts = Vec::from_iter(results.map(|result| &result.text));
    assert_eq!(
        texts,
        ["<result>paid 5</result>", "<result>paid 7</result>"]
    );
    Ok(())
}

#[tokio::test]
async fn decisions_that_came_out_of_order_go_to_their_own_calls_and_steps() -> Result<()> {
    let desk = |engine| {
        flow(
            &clerk(engine, &Log::new()).build().unwrap(),
            async |clerk, message| {
                let mail = async |to: &str| {
                    let sending = step("mail", async { Ok(()) }).input(&to).needs_approval();
                    Ok::<_, Error>(sending.await.is_ok())
                };
                let sent = try_join!(mail("ana"), mail("bo"))?;
                clerk.call(format!("{message} {sent:?}")).await
            },
        )
    };
    let both = paying(80).and_call("refund", json!({ "euros": 90 }));
    let runner = desk(ScriptedEngine::new([both, Step::text("Done.")])).observer(Recorder::new());
    runner.run("s", "Pay.").or_pause().await?;
    for changed in [None, Some(json!({ "euros": 60 }))] {
        let waiting = runner.paused("s").await?.unwrap().waiting;
        let second = match changed {
            Some(arguments) => Decision::approve_with(&waiting[1].id, arguments),
            None => Decision::approve(&waiting[1].id),
        };
        for decision in [second, Decision::reject(&waiting[0].id, "No.")] {
            runner.resume("s", [decision]).or_pause().await?;
        }
    }
    let replay = Replay::new(&export(&runner).await?)?;
    assert_eq!(replay.run(&desk(no_provider())).await?.output, "Done.");
    Ok(())
}
