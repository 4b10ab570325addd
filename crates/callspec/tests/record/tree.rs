//! What a record says.

use callspec::testkit::MockProvider;

use super::common::mock::on;
use super::*;

/// The newest run's spans, each indented below its parent.
async fn outline<T>(runner: &Runner<T>) -> Result<Vec<String>> {
    let spans = records(runner).spans(&newest(runner).await?).await?;
    let line = |span: &callspec::record::Span| {
        let depth = std::iter::successors(span.parent, |parent| spans[*parent].parent).count();
        let outcome = match &span.outcome {
            Some(Outcome::Ok) => String::new(),
            Some(Outcome::Failed(_)) => " failed".into(),
            other => format!(" {other:?}"),
        };
        format!(
            "{}{:?} {}{outcome}",
            " ".repeat(depth),
            span.kind,
            span.name
        )
    };
    Ok(spans.iter().map(line).collect())
}

fn named(name: &str, steps: impl IntoIterator<Item = Step>) -> AgentBuilder {
    agent(name).model("m").engine(ScriptedEngine::new(steps))
}

#[tokio::test]
async fn nothing_is_recorded_until_it_is_asked_for() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    runner.run("s", "Hi").await?;
    assert_eq!(stored_text(&runner).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_turn_that_fails_keeps_its_whole_tree() -> Result<()> {
    let expert = named("Expert", [Step::text("Yes.")]).build()?;
    let steps = [
        Step::call("ask", json!({ "input": "Well?" })),
        Step::call("refund", json!({ "euros": 5 })),
        Step::text("Done."),
    ];
    let clerk = named("Clerk", steps)
        .tool(expert.as_tool("ask", "Ask."))
        .tool(refund)
        .build()?;
    let writer = named("Writer", [Step::fail("overloaded")]).build()?;
    let runner = flow(&(clerk, writer), async |(clerk, writer), message| {
        phase("Research", clerk.call(&message)).await?;
        phase("Answer", writer.call(message)).persist().await
    });
    let runner = runner.observer(Recorder::new());
    refusal(runner.run("s", "Go").owner("ana").await, "overloaded");
    let expected = [
        "Turn turn failed",
        " Phase Research",
        "  ScratchCall Clerk",
        "   Request m",
        "   Tool ask",
        "    ScratchCall Expert",
        "     Request m",
        "   Request m",
        "   Effect refund",
        "   Request m",
        " Phase Answer failed",
        "  Call Writer failed",
        "   Request m failed",
    ];
    assert_eq!(outline(&runner).await?, expected);
    assert_eq!(newest(&runner).await?.usage().total_tokens(), 4 * 15);
    assert_eq!(stored(&runner).await, NOTHING);
    Ok(())
}

#[tokio::test]
async fn each_request_is_what_the_engine_got_after_every_layer() -> Result<()> {
    let (base, engine) = scripted([Step::text("One."), adding(), Step::text("Three.")]);
    let clerk = base
        .to_builder()
        .tool(add)
        .before_model(async |request, _| {
            request.set_instructions(format!("Changed at {}.", request.history().len()));
            Ok(())
        });
    let runner = Runner::agent(&clerk.build()?).observer(Recorder::new());
    runner.run("s", "Größe\0?").await?;
    runner
        .run(
            "s",
            Item::user("Add.").with(Media::bytes("image/png", [7; 900])),
        )
        .await?;
    let requests = details_of(&runner, SpanKind::Request).await?;
    assert_eq!(requests.len(), 2);
    for (recorded, sent) in requests.iter().zip(&engine.sent()[1..]) {
        let request = recorded.whole_request().unwrap();
        assert_eq!(
            (request.instructions(), request.history()),
            (&*sent.instructions, &sent.history)
        );
        assert_eq!(request.tools()[0].name, "add");
    }
    assert_eq!(requests[1].reply.as_ref().unwrap().item.text(), "Three.");
    Ok(())
}

#[tokio::test]
async fn costs_are_by_model_and_agent() -> Result<()> {
    let server = MockProvider::from_fn(|_| Step::text("Hello."));
    let runner = Runner::agent(&on(&server, "anthropic/claude-haiku-4-5").build()?)
        .observer(Recorder::new());
    let reply = runner.run("s", "Hi").await?;
    let turn = newest(&runner).await?;
    assert_eq!(
        (&*turn.spending[0].model, &*turn.spending[0].agent),
        ("claude-haiku-4-5", "Clerk")
    );
    assert!(turn.usage().cost().is_some_and(|cost| cost > 0.0));
    assert_eq!(turn.usage(), reply.usage);
    Ok(())
}

#[tokio::test]
async fn a_silent_calls_tools_are_there_too() -> Result<()> {
    let clerk = named("Clerk", [adding(), Step::text("Three.")])
        .tool(add().read_only())
        .build()?;
    let runner =
        flow(&clerk, |clerk, message| clerk.call(message).silent()).observer(Recorder::new());
    runner.run("s", "Add.").await?;
    let tool = details_of(&runner, SpanKind::Tool).await?.remove(0);
    assert_eq!(tool.tool_call.unwrap().arguments, r#"{"a":1,"b":2}"#);
    assert_eq!(tool.tool_result.unwrap().text, "3");
    Ok(())
}

#[tokio::test]
async fn a_pause_and_its_resumption_are_runs_of_one_turn() -> Result<()> {
    let clerk = named(
        "Clerk",
        [
            Step::call("refund", json!({ "euros": 5 })),
            Step::text("Done."),
        ],
    );
    let runner =
        Runner::agent(&clerk.tool(refund().needs_approval()).build()?).observer(Recorder::new());
    runner.run("s", "Pay.").or_pause().await?;
    assert_eq!(outline(&runner).await?.last().unwrap(), " Event paused");
    let id = runner.paused("s").await?.unwrap().waiting.remove(0).id;
    runner.resume("s", [Decision::approve(id)]).await?;

    let [first, second] = &records(&runner).turns().await?[..] else {
        panic!("not two runs")
    };
    assert_eq!(
        (&first.outcome, &second.first_run),
        (&Some(Outcome::Paused), &first.id)
    );
    // The request that is replayed is not sent, nor paid for, again.
    assert_eq!(second.usage().requests, 1);
    assert!(outline(&runner).await?.contains(&"  Effect refund".into()));
    Ok(())
}

#[tokio::test]
async fn a_summary_has_its_request_and_its_event() -> Result<()> {
    let engine = ScriptedEngine::from_fn(|_| Step::text("<summary>Much.</summary>"));
    let clerk = agent("Clerk")
        .model("m")
        .engine(engine)
        .compaction(Compaction::new().threshold(500));
    let runner = Runner::agent(&clerk.build()?).observer(Recorder::new());
    runner
        .import(
            "s",
            [Item::user("word ".repeat(600)), Item::assistant("Noted.")],
        )
        .await?;
    runner.run("s", "Hi").await?;
    assert_eq!(
        outline(&runner).await?[2..],
        ["  SummaryRequest m", "  Event summarised", "  Request m"]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_running_turn_is_on_record_and_so_is_one_that_is_dropped() -> Result<()> {
    let runner = Runner::agent(&echo().0).observer(Recorder::new());
    let running = tokio::spawn(runner.run("s", "hang").into_future());
    tokio::time::sleep(SECOND).await;
    assert_eq!(
        outline(&runner).await?,
        ["Turn turn None", " Call Echo None", "  Request  None"]
    );

    running.abort();
    running.await.unwrap_err();
    runner.flush().await;
    assert_eq!(newest(&runner).await?.outcome, Some(Outcome::Cancelled));
    Ok(())
}

#[tokio::test]
async fn a_rewind_leaves_the_record() -> Result<()> {
    let runner = Runner::agent(&echo().0).observer(Recorder::new());
    runner.run("s", "Hi").await?;
    runner.rewind_before("s", newest(&runner).await?.id).await?;
    assert_eq!(stored(&runner).await, NOTHING);
    let request = details_of(&runner, SpanKind::Request).await?.remove(0);
    assert_eq!(transcript(&request.history.unwrap()), ["user: Hi"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_outlives_its_turn_is_followed_to_its_end() -> Result<()> {
    let banker = named("Banker", [Step::text("Paid.")]).build()?;
    let pay = FunctionTool::new("pay", "Pay.", move |_: callspec::Value| {
        let banker = banker.clone();
        async move {
            tokio::time::sleep(SECOND * 3).await;
            Ok(banker.call("Pay.").await?)
        }
    });
    let clerk = named("Clerk", [Step::call("pay", "{}")])
        .tool(pay)
        .build()?;
    let runner = Runner::agent(&clerk).observer(Recorder::new());
    let started = tokio::time::Instant::now();
    let timed_out = runner.run("s", "Pay.").timeout(SECOND).await;
    assert!(matches!(timed_out, Err(Error::Timeout(_))));
    assert!(started.elapsed() < SECOND + millis(100));
    assert_eq!(outline(&runner).await?[3], "  Effect pay None");

    runner.flush().await;
    let late = ["  Effect pay", "   ScratchCall Banker", "    Request m"];
    assert_eq!(outline(&runner).await?[3..], late);
    Ok(())
}

#[tokio::test]
async fn a_reply_that_breaks_off_keeps_the_text_that_was_shown() -> Result<()> {
    let (clerk, _) = scripted([Step::text("So far so").then_fail("cut")]);
    let runner = Runner::agent(&clerk).observer(Recorder::new());
    runner.run("s", "Hi").stream().await.unwrap_err();
    let request = details_of(&runner, SpanKind::Request).await?.remove(0);
    assert_eq!(request.partial_text.as_deref(), Some("So far so"));
    Ok(())
}
