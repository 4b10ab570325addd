//! The conversation as data.

use callspec::{Page, Part, Role, ToolCall, ToolResult};

use super::*;

#[tokio::test]
async fn turns_are_paged_in_both_directions_for_their_owner() -> Result<()> {
    let server = callspec::testkit::MockProvider::from_fn(|_| Step::text("Hello."));
    let clerk = common::mock::on(&server, "openai/gpt-5.2").build()?;
    let runner = flow(&clerk, |clerk, message| clerk.call(message));
    let started = std::time::SystemTime::now();
    let mut cost = None;
    for number in 1..=5 {
        cost = runner
            .run("s", "Hi")
            .owner("ana")
            .id(format!("m{number}"))
            .await?
            .usage
            .cost();
    }
    let read = |page| runner.turns("s", page).owner("ana");
    let newest = read(Page::newest(2)).await?;
    assert_eq!(newest[0].given_id.as_deref(), Some("m5"));
    assert_eq!(newest[0].agent.as_deref(), Some("Clerk"));
    assert!(cost.is_some() && newest[0].usage.unwrap().cost() == cost);
    assert!(newest[0].time.unwrap() >= started && newest[0].items.len() == 2);
    for (page, numbers) in [(Page::newest(9), vec![3, 2, 1]), (Page::oldest(9), vec![5])] {
        let rest = read(page.after(&newest[1].id)).await?;
        assert_eq!(Vec::from_iter(rest.iter().map(|turn| turn.number)), numbers);
    }
    refusal(
        read(Page::oldest(1).after("nothing")).await,
        "no turn with the id",
    );
    refusal(
        runner.turns("s", Page::oldest(1)).owner("bo").await,
        "another owner",
    );
    refusal(
        runner.rewind("s", &newest[1].id).owner("bo").await,
        "another owner",
    );
    Ok(())
}

#[tokio::test]
async fn a_rewind_removes_later_turns_summaries_and_pauses_but_tells_of_effects() -> Result<()> {
    let model = Model::new(4000);
    let guarded = read().needs_approval_if(|arguments: callspec::Value| arguments["left"] == 2);
    let runner = Runner::agent(&model.informed().tool(guarded).build()?);
    chat(&runner, 0..20).await?;
    runner.run("s", "next 1 1").await?;
    runner.run("s", "next 2 1").or_pause().await?;
    let first = runner.turns("s", Page::oldest(3)).await?;

    runner.rewind("s", &first[2].id).await?;
    assert_eq!(runner.paused("s").await?, None);
    assert!(checkpoints(&runner).await.is_empty());
    assert_eq!(recalled(&runner).await?, 4);
    assert!(model.last_sent().contains("[Record from the application"));

    runner.rewind_before("s", &first[0].id).await?;
    assert_eq!(stored(&runner).await, NOTHING);
    Ok(())
}

#[tokio::test]
async fn a_rewind_takes_the_metadata_back() -> Result<()> {
    let runner = flow(&echo().0, async |echo, message| {
        let scope = Scope::current();
        let before = json!(scope.metadata()).to_string();
        scope.set_metadata("last", &*message)?;
        scope.set_metadata(&message, true)?;
        echo.call(message).await.map(|_| before)
    });
    for message in ["a", "b", "c"] {
        runner.run("s", message).id(message).await?;
    }
    runner.rewind("s", "a").await?;
    let seen = runner.run("s", "d").await?.output;
    assert_eq!(seen, r#"{"a":true,"last":"a"}"#);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_session_is_not_rewound_under_a_running_turn() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    runner.run("s", "Hi").await?;
    let first = runner.turns("s", Page::oldest(1)).await?.remove(0);
    tokio::spawn(runner.run("s", "hang").into_future());
    tokio::time::sleep(SECOND).await;
    refusal(runner.rewind_before("s", first.id).await, "busy");
    Ok(())
}

#[tokio::test]
async fn an_import_makes_turns_and_refuses_what_no_provider_would_take() -> Result<()> {
    let calls = ["a", "b"].map(|id| ToolCall::new(id, "read", "{}"));
    let result = |call| {
        Item::new(
            Role::Tool,
            vec![Part::ToolResult(ToolResult::new(call, "ok"))],
        )
    };
    let items = vec![
        Item::user("FACT-1"),
        Item::new(
            Role::Assistant,
            calls.iter().cloned().map(Part::ToolCall).collect(),
        ),
        result(&calls[0]),
        result(&calls[1]),
        Item::assistant("Done."),
        Item::user(" "),
        Item::user("FACT-2"),
    ];
    let runner = Model::new(4000).runner();
    for (missing, why) in [
        (1, "item 2 cannot be imported: the result"),
        (3, "\"b\" has no result"),
    ] {
        let mut broken = items.clone();
        broken.remove(missing);
        refusal(runner.import("s", broken).await, why);
    }
    runner.import("s", items.clone()).await?;
    let turns = runner.turns("s", Page::oldest(9)).await?;
    assert_eq!(
        Vec::from_iter(turns.iter().map(|turn| turn.items.len())),
        [4, 1]
    );
    assert_eq!(recalled(&runner).await?, 2);
    assert!(matches!(
        runner.import("s", items.clone()).await,
        Err(Error::Input(_))
    ));

    runner.import("t", items).owner("ana").await?;
    refusal(runner.history("t").await, "another owner");
    Ok(())
}

#[tokio::test]
async fn all_of_one_owners_sessions_are_deleted_and_nobody_elses() -> Result<()> {
    let runner = Model::new(4000).runner();
    for number in 0..150 {
        runner
            .run(number.to_string(), "FACT-1")
            .owner("ana")
            .await?;
    }
    runner.run("other", "FACT-2").owner("ana2").await?;
    assert_eq!(runner.delete_owner("ana").await?, 150);
    assert_eq!(runner.history("other").owner("ana2").await?.len(), 2);
    runner.run("0", "Hi").owner("bo").await?;
    assert_eq!(runner.history("0").owner("bo").await?.len(), 2);
    refusal(runner.delete_owner("").await, "the owner is empty");
    Ok(())
}

#[tokio::test]
async fn a_rewind_takes_the_id_that_a_turn_was_given_and_lets_it_run_afresh() -> Result<()> {
    let model = Model::new(4000);
    let runner = model.runner();
    let turn = |id| runner.run("s", format!("FACT-{id}")).id(id);
    turn("a").await?;
    turn("b").await?;
    runner.rewind_before("s", "b").await?;
    turn("a").await?;
    turn("b").await?;
    assert_eq!(
        (model.script.sent().len(), stored(&runner).await.len()),
        (3, 4)
    );
    Ok(())
}

#[tokio::test]
async fn the_deepest_metadata_can_be_replaced_and_taken_back() -> Result<()> {
    let deep = (0..125).fold(json!(1), |inner, _| json!([inner]));
    let runner = Runner::agent(&echo().0);
    runner.run("s", "a").id("a").metadata("tree", deep).await?;
    runner.run("s", "b").metadata("tree", 2).await?;
    runner.rewind("s", "a").await?;
    let session = runner.session_store().unwrap().session("s").await?.unwrap();
    assert!(session.metadata.contains("[[1]]"));
    Ok(())
}
