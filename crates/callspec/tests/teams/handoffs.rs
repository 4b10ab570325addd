use std::sync::Arc;

use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;
use crate::{cast, logging, transfer};

#[test]
fn tool_names_are_legal_distinct_and_leak_no_instructions() -> Result<()> {
    let (agent, _) = cast([]);
    let long = "x".repeat(80);
    let longer = "x".repeat(81);
    let mut root = agent("Root").tool(logging("transfer_to_taken", &Log::new()));
    for name in [
        "Billing Agent",
        "billing-agent",
        "BILLING_AGENT!",
        "AtenciónAlCliente",
        "請求",
        "Taken",
        &long,
        &longer,
    ] {
        root = root.handoff(&agent(name).build()?);
    }
    let root = root
        .handoff(
            Handoff::to(&agent("Straße").build()?)
                .tool_name("transfer_to_street")
                .description("Roads."),
        )
        .build()?;
    let names = Vec::from_iter(
        root.tools()[1..]
            .iter()
            .map(|tool| tool.name.replace("transfer_to_", "")),
    );
    let cut = [long[..48].to_owned(), format!("{}_2", &long[..46])];
    let expected = [
        "billing_agent",
        "billing_agent_2",
        "billing_agent_3",
        "atencionalcliente",
        "u779fdc9670ac",
        "taken_2",
    ];
    assert_eq!(
        names,
        [&expected[..], &[&cut[0], &cut[1], "street"]].concat()
    );
    assert!(
        root.tools()
            .iter()
            .all(|tool| !tool.description.contains("Secret"))
    );
    Ok(())
}

#[tokio::test]
async fn a_broken_team_is_refused_before_any_request() -> Result<()> {
    let (agent, engine) = cast([]);
    refusal(
        agent("A").handoff(Handoff::to_name("A")).build(),
        "cannot hand off to itself",
    );
    refusal(
        agent("A")
            .handoff(&agent("B").build()?)
            .handoff(&agent("B").build()?)
            .build(),
        "two different agents",
    );
    refusal(
        agent("A")
            .handoff(Handoff::to_name("Nobody"))
            .build()?
            .call("Hi")
            .await,
        "not in this team",
    );
    assert!(engine.sent().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_active_agent_is_committed_with_the_turn_and_a_cycle_leaks_nothing() -> Result<()> {
    let (agent, engine) = cast([
        transfer("b"),
        Step::text("1"),
        transfer("a"),
        Step::fail("down"),
        Step::text("2"),
    ]);
    let witness = Arc::new(());
    let held = witness.clone();
    let b = agent("B")
        .instructions_with(move |_| format!("{held:?}"))
        .handoff(Handoff::to_name("A"))
        .build()?;
    let runner = Runner::agent(&agent("A").handoff(&b).build()?);

    let reply = runner.run("s", "Hi").await?;
    assert_eq!(
        (reply.agent.as_deref(), json!(reply.transfers)),
        (Some("B"), json!([{ "from": "A", "to": "B" }]))
    );
    runner.run("s", "Hi").await.unwrap_err();
    assert_eq!(runner.run("s", "Hi").await?.agent.as_deref(), Some("B"));
    assert_eq!(engine.sent()[4].tools, ["transfer_to_a"]);
    drop((runner, b));
    assert_eq!(Arc::strong_count(&witness), 1);
    Ok(())
}

#[tokio::test]
async fn a_stored_agent_that_is_gone_restarts_at_the_first_and_says_so() -> Result<()> {
    let ((agent, _), store, events) = (
        cast([transfer("b"), Step::text("1"), Step::text("2")]),
        MemoryStore::new(),
        Log::new(),
    );
    Runner::agent(&agent("A").handoff(&agent("B").build()?).build()?)
        .store(store.clone())
        .run("s", "Hi")
        .await?;
    let reply = Runner::agent(&agent("A").build()?)
        .store(store)
        .run("s", "Hi")
        .on_event(events.handler())
        .await?;
    assert_eq!(
        (reply.agent.as_deref(), &json!(events.all()[1])["stored"]),
        (Some("A"), &json!("B"))
    );
    Ok(())
}

#[tokio::test]
async fn in_a_flow_a_handoff_lasts_for_its_call() -> Result<()> {
    let (agent, engine) = cast([transfer("b"), Step::text("1"), Step::text("2")]);
    let a = agent("A").handoff(&agent("B").build()?).build()?;
    flow(&a, |a, _| async move {
        a.call("1").await.and(a.call("2").await)
    })
    .run("s", "Hi")
    .await?;
    assert_eq!(
        Vec::from_iter(engine.sent().iter().map(|sent| &sent.instructions[16..])),
        ["A", "B", "A"]
    );
    Ok(())
}

#[tokio::test]
async fn the_first_transfer_wins_and_every_call_gets_a_result() -> Result<()> {
    let (agent, engine) = cast([
        transfer("b")
            .and_call("transfer_to_c", "{}")
            .and_call("work", "{}"),
        Step::text("ok"),
    ]);
    let a = agent("A")
        .tool(logging("work", &Log::new()))
        .handoff(&agent("B").build()?)
        .handoff(&agent("C").build()?);
    assert_eq!(
        a.build()?.call("Hi").detailed().await?.agent.as_deref(),
        Some("B")
    );
    let results = &last_sent(&engine)[4..];
    assert!(
        results[0].contains("Transferred to B")
            && results[1].contains("Not transferred")
            && results[2] == "result: work"
    );
    Ok(())
}

#[tokio::test]
async fn the_sixth_handoff_of_a_turn_is_an_error() -> Result<()> {
    let (agent, engine) = cast(["b", "a"].into_iter().cycle().take(9).map(transfer));
    let runner = Runner::agent(
        &agent("A")
            .handoff(&agent("B").handoff(Handoff::to_name("A")).build()?)
            .build()?,
    );
    assert!(matches!(
        runner.run("s", "Hi").await,
        Err(Error::HandoffLimit(5))
    ));
    assert_eq!((engine.sent().len(), stored(&runner).await.len()), (6, 0));
    Ok(())
}

#[tokio::test]
async fn typed_input_is_checked_and_a_filter_cannot_split_a_call_from_its_result() -> Result<()> {
    #[data]
    struct Why {
        reason: String,
    }
    let (agent, engine) = cast([
        transfer("b"),
        Step::call("transfer_to_b", r#"{"reason":"refund"}"#),
        Step::text("ok"),
    ]);
    let reasons = Log::new();
    let log = reasons.clone();
    let handoff = Handoff::to(&agent("B").build()?)
        .input(move |Why { reason }| {
            log.push(reason);
            async { Ok(()) }
        })
        .filter(|items| [0, 2, 3].map(|at| items[at].clone()).into());
    let runner = Runner::agent(&agent("A").handoff(handoff).build()?);
    runner.run("s", "Hi").await?;
    assert_eq!(reasons.all(), ["refund"]);
    assert_eq!(last_sent(&engine), ["user: Hi"]);
    assert_eq!(stored(&runner).await.len(), 6);
    Ok(())
}

#[tokio::test]
async fn an_agent_as_a_tool_shows_in_the_outer_tree() -> Result<()> {
    let ((agent, _), events) = (
        cast([Step::call("ask", r#"{"input":"inner"}"#), Step::text("ok")]),
        Log::new(),
    );
    let runner = Runner::agent(
        &agent("A")
            .tool(echo().0.as_tool("ask", "Ask the expert."))
            .build()?,
    );
    assert_eq!(
        runner
            .run("s", "Hi")
            .on_event(events.handler())
            .await?
            .usage
            .total_tokens(),
        45
    );
    let starts = Vec::from_iter(
        events
            .all()
            .iter()
            .map(|event| json!(event))
            .filter(|e| e["type"] == "call_started"),
    );
    assert_eq!(
        (&starts[1]["agent"], &starts[1]["parent"]),
        (&json!("Echo"), &starts[0]["call"])
    );
    Ok(())
}
