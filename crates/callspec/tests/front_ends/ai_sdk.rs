use callspec::testkit::MockProvider;

use super::common::mock::on;
use super::*;

fn cashier(steps: impl IntoIterator<Item = Step>) -> (Runner, ScriptedEngine) {
    let (clerk, engine) = scripted(steps);
    let clerk = clerk
        .to_builder()
        .tool(refund().needs_approval())
        .build()
        .unwrap();
    (Runner::agent(&clerk), engine)
}

fn refund_of(euros: u32) -> Step {
    Step::call("refund", json!({ "euros": euros }))
}

#[tokio::test]
async fn phases_show_and_their_scratch_work_does_not() -> Result<()> {
    let (clerk, _) = scripted([
        Step::text("scratch").reasoning("musing"),
        Step::text("Done.").reasoning("So"),
    ]);
    let runner = flow(&clerk, async |clerk, message| {
        phase("Plan", clerk.call(&message).stream()).await?;
        phase("Answer", clerk.call(message).stream())
            .persist()
            .await
    });
    let page = Page::of(&runner).await;
    let chunks = page.say("1", "Hi").await;
    assert_eq!(
        chunks.last("data-phase")["data"],
        json!({ "label": "Answer", "status": "done" })
    );
    assert!(chunks.has("Plan") && !chunks.has("scratch") && !chunks.has("musing"));
    assert_eq!(page.history().await, ["Hi", "done: So: Done."]);
    Ok(())
}

#[tokio::test]
async fn the_page_is_left_with_the_flows_answer_and_nothing_that_was_taken_back() -> Result<()> {
    let (clerk, _) = scripted([
        Step::text("half an").paced(millis(400)).then_fail("down"),
        Step::text("Backup"),
    ]);
    let runner = flow(&clerk, async |clerk, message| {
        let _ = clerk.call(&message).stream().await;
        Ok(clerk.call(message).stream().await? + "!")
    });
    let page = Page::of(&runner).await;
    let chunks = page.say("1", "Hi").await;
    assert!(chunks.has("half") && chunks.text() == "Backup!");
    assert_eq!(page.resume().await.text(), "Backup!");
    Ok(())
}

#[tokio::test]
async fn arguments_stream_and_an_approval_stays_on_their_part() -> Result<()> {
    for provider in [
        "openai/a",
        "openai-chat/a",
        "anthropic/claude-haiku-4-5",
        "gemini/gemini-3.5-flash-lite",
    ] {
        let both = refund_of(7).and_call("refund", json!({ "euros": 9 }));
        let server = MockProvider::new([both, Step::text("Paid.")]);
        let runner = Runner::agent(
            &on(&server, provider)
                .tool(refund().needs_approval())
                .build()?,
        );
        let page = Page::open(AiSdk::new(runner, user).show_tools(|_| true)).await;
        let paused = page.say("1", "Pay").await;
        let inputs = paused.all("tool-input-available");
        assert_eq!(
            Vec::from_iter(inputs.iter().map(|it| &it["input"]["euros"])),
            [7, 9],
            "{provider}"
        );

        let second = page.reply_with(paused.approval()).await;
        assert!(second.all("start-step").is_empty());
        let output = second.last("tool-output-available");
        assert!(
            output["toolCallId"] == inputs[1]["toolCallId"]
                && output["output"].to_string().contains("paid 9")
        );
        let first = paused.all("tool-approval-request")[0].clone();
        assert_eq!(
            page.reply_with(Chunks(vec![first]).approval()).await.text(),
            "Paid."
        );
        assert_eq!(
            page.history().await[1],
            "done: output-available: output-available: Paid.",
            "{provider}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_question_is_a_tool_whose_answer_must_fit() -> Result<()> {
    let runner = flow(&echo().0, async |echo, message| {
        let said = echo.call(message).stream().await?;
        Ok(format!(
            "{said}, {}",
            phase("Ask", ask::<u32>("How many?")).await?
        ))
    });
    let page = Page::of(&runner).await;
    let asked = page
        .say("1", "Hi")
        .await
        .last("tool-input-available")
        .clone();
    assert!(asked["input"]["question"] == "How many?" && asked["providerExecuted"] == false);
    let answer = |output| json!({ "toolCallId": asked["toolCallId"], "state": "output-available", "output": output });
    let refused = page.reply_with(answer(json!("many"))).await;
    let again = refused.last("tool-input-available");
    assert!(
        again["input"]["question"] == "That answer did not fit. How many?"
            && again["providerExecuted"] == false
    );
    assert!(refused.all("start-step").is_empty());
    assert_eq!(page.history().await[1], "paused: re Hi: input-available");
    assert_eq!(page.reply_with(answer(json!(3))).await.text(), ", 3");
    assert_eq!(page.history().await[1], "done: re Hi, 3: output-available");
    assert_eq!(page.resume().await.all("data-phase").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_retry_after_a_payment_does_not_pay_again() -> Result<()> {
    let (runner, engine) = cashier([
        refund_of(7),
        Step::text("So").then_fail("down"),
        Step::text("Paid."),
    ]);
    let page = Page::of(&runner).await;
    let paused = page.say("1", "Pay").await;
    assert!(!page.reply_with(paused.approval()).await.has("down"));
    assert_eq!(page.history().await[1], "failed: output-available: So");
    assert_eq!(page.say("1", "Pay").await.text(), "Paid.");
    assert_eq!(
        page.history().await,
        ["Pay", "done: output-available: Paid."]
    );
    assert_eq!(
        runner
            .effects(session_id("ana", "t"))
            .owner("ana")
            .await?
            .len(),
        1
    );
    assert_eq!(engine.sent().len(), 3);
    Ok(())
}

#[tokio::test]
async fn an_edit_after_a_pause_that_lapsed_goes_back_to_the_right_place() -> Result<()> {
    let (runner, _) = cashier([
        refund_of(7),
        Step::text("A"),
        Step::text("B"),
        Step::text("C"),
    ]);
    let page = Page::of(&runner).await;
    page.say("1", "Pay").await;
    page.say("2", "News?").await;
    page.say("2", "Well?").await;
    assert_eq!(
        page.history().await,
        ["Pay", "stopped: output-error", "Well?", "done: B"]
    );
    let history = remembered(&runner).await;
    assert!(history[0] == "user: Pay" && !history.concat().contains("News?"));
    page.say("1", "Other").await;
    assert_eq!(remembered(&runner).await, ["user: Other", "assistant: C"]);
    Ok(())
}

#[tokio::test]
async fn a_supervisors_decision_shows_in_the_thread() -> Result<()> {
    let (runner, _) = cashier([refund_of(7), Step::text("Paid."), Step::text("Yes.")]);
    let page = Page::of(&runner.clone().keep_pause()).await;
    page.say("1", "Pay").await;
    assert_eq!(page.post(message("2", "News?")).await.status(), 409);
    let waiting = runner
        .waiting(callspec::store::List::first(9))
        .await?
        .remove(0);
    runner
        .resume(
            waiting.id,
            [Decision::approve(&waiting.pause.waiting[0].id)],
        )
        .owner("ana")
        .await?;
    assert_eq!(page.history().await[1], "done: output-available: Paid.");
    page.say("2", "News?").await;
    assert_eq!(
        page.history().await[1..],
        ["done: output-available: Paid.", "News?", "done: Yes."]
    );
    Ok(())
}

#[tokio::test]
async fn so_does_their_refusal_or_their_change_and_a_payment_before_a_failure() -> Result<()> {
    let refuse: fn(&str) -> Decision = |id| Decision::reject(id, "No.");
    let halve: fn(&str) -> Decision = |id| Decision::approve_with(id, json!({ "euros": 4 }));
    for (decide, then, state, euros) in [
        (refuse, Step::text("Sorry."), "output-denied", 8),
        (halve, Step::text("Paid."), "output-available", 4),
        (halve, refund_of(1), "output-available", 4),
        (halve, Step::fail("down"), "output-available", 4),
    ] {
        let (runner, _) = cashier([refund_of(8), then]);
        let page = Page::of(&runner).await;
        page.say("1", "Pay").await;
        let session = session_id("ana", "t");
        let pause = runner.paused(&session).owner("ana").await?.unwrap();
        let _ = runner
            .resume(session, [decide(&pause.waiting[0].id)])
            .owner("ana")
            .await;
        let part = &page.get("/t/messages").await["messages"][1]["parts"][1];
        assert_eq!(
            (&part["state"], &part["input"]["euros"]),
            (&json!(state), &json!(euros))
        );
    }
    Ok(())
}

#[tokio::test]
async fn regenerating_a_paused_answer_asks_the_model_again() -> Result<()> {
    let (runner, _) = cashier([refund_of(7), Step::text("Rather not.")]);
    let page = Page::of(&runner).await;
    page.say("1", "Pay").await;
    assert_eq!(page.say("1", "Pay").await.text(), "Rather not.");
    assert_eq!(page.history().await, ["Pay", "done: Rather not."]);
    Ok(())
}

#[tokio::test]
async fn a_page_that_reloads_after_an_approval_is_not_asked_again() -> Result<()> {
    let (runner, _) = cashier([refund_of(7), Step::text("so far").then_hang()]);
    let page = Page::of(&runner).await;
    let approval = page.say("1", "Pay").await.approval();
    let answer = json!({ "id": "any", "role": "assistant", "parts": [approval] });
    let _watching = read_until(page.post(answer).await, "far").await;
    assert_eq!(page.history().await[1], "running: input-available");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_turn_that_nobody_watches_gives_way_in_any_process() -> Result<()> {
    let store = MemoryStore::new();
    let runner = || Runner::agent(&echo().0).store(store.clone());
    let first = Page::of(&runner()).await;
    let second = Page::of(&runner()).await;
    let stream = read_until(first.post(message("1", "hang")).await, "far").await;
    assert_eq!(second.post(message("2", "Hi")).await.status(), 409);
    let double_click = read_until(second.post(message("1", "hang")).await, "far").await;
    drop((stream, double_click));
    while runner()
        .is_watched(session_id("ana", "t"))
        .owner("ana")
        .await?
    {
        tokio::time::sleep(millis(20)).await;
    }
    assert_eq!(second.say("2", "Hi").await.text(), "re Hi");

    let stream = first.post(message("3", "hang")).await;
    let _watching = read_until(second.send("GET", "/t/stream", Value::Null).await, "far").await;
    assert_eq!(
        second.send("POST", "/t/stop", Value::Null).await.status(),
        204
    );
    assert_eq!(
        Chunks::of(stream).await.last("message-metadata")["messageMetadata"]["status"],
        "stopped"
    );
    let stopped = ["hang", "stopped: so far"];
    assert_eq!(
        first.history().await,
        [stopped, ["Hi", "done: re Hi"], stopped].concat()
    );
    Ok(())
}

#[test]
fn a_turn_whose_process_has_died_ends_as_a_failure_and_keeps_its_text() -> Result<()> {
    let (clerk, _) = scripted([Step::text("so far").then_hang(), Step::text("Done.")]);
    let store = MemoryStore::new();
    let runner = move || {
        Runner::agent(&clerk)
            .store(store.clone())
            .lease_ttl(SECOND * 3)
    };
    let doomed = tokio::runtime::Runtime::new()?;
    let old = doomed.block_on(Page::of(&runner()));
    callspec::block_on(async move {
        drop(read_until(old.post(message("1", "Go")).await, "far").await);
        // Its events are stored four times within the lease.
        tokio::time::sleep(SECOND * 3).await;
        doomed.shutdown_background();
        let page = Page::of(&runner()).await;
        let metadata = page.resume().await.last("message-metadata").clone();
        assert_eq!(metadata["messageMetadata"]["error"]["code"], "interrupted");
        page.say("2", "And?").await;
        assert_eq!(
            page.history().await,
            ["Go", "failed: so far", "And?", "done: Done."]
        );
        Ok(())
    })
}

#[tokio::test]
async fn a_page_that_comes_after_the_kept_events_still_gets_the_whole_answer() -> Result<()> {
    let go_on = std::sync::Arc::new(tokio::sync::Notify::new());
    let runner = flow(
        &(echo().0, go_on.clone()),
        async |(echo, go_on), message| {
            let first = phase("Work", echo.call(message).stream()).persist().await?;
            (0..200).for_each(|_| Scope::current().emit("noise", "x".repeat(10_000)));
            Scope::current().emit("ready", true);
            go_on.notified().await;
            Ok(first + " and more")
        },
    );
    let page = Page::of(&runner).await;
    drop(read_until(page.post(message("1", "Hi")).await, "data-ready").await);
    let late = page.send("GET", "/t/stream", Value::Null).await;
    go_on.notify_one();
    assert_eq!(Chunks::of(late).await.text(), "re Hi and more");
    Ok(())
}

#[tokio::test]
async fn threads_are_listed_renamed_paged_and_deleted() -> Result<()> {
    let runner = Runner::agent(
        &agent("A")
            .engine(ScriptedEngine::from_fn(|_| Step::text("Ok")))
            .build()?,
    );
    let page = Page::of(&runner).await;
    for number in 0..60 {
        page.say(&number.to_string(), &format!("  Message\r\n{number}"))
            .await;
    }
    assert_eq!(
        page.get("").await["threads"],
        json!([{ "id": "t", "title": "Message 0" }])
    );
    let newest = page.get("/t/messages").await;
    let oldest = page
        .get(&format!(
            "/t/messages?before={}",
            newest["messages"][0]["id"].as_str().unwrap()
        ))
        .await;
    let sizes = [&newest, &oldest].map(|it| {
        (
            it["messages"].as_array().unwrap().len(),
            it["hasMore"] == true,
        )
    });
    assert_eq!(sizes, [(100, true), (20, false)]);

    let stranger = Page {
        user: "bo",
        ..page.clone()
    };
    assert_eq!(
        stranger
            .send("PATCH", "/t", json!({ "title": "Mine" }))
            .await
            .status(),
        404
    );
    stranger.send("DELETE", "/t", Value::Null).await;
    assert!(stranger.history().await.is_empty() && stranger.get("").await["threads"] == json!([]));
    page.send("PATCH", "/t", json!({ "title": "مرحبا" })).await;
    assert_eq!(page.get("").await["threads"][0]["title"], "مرحبا");
    page.send("DELETE", "/t", Value::Null).await;
    assert!(page.history().await.is_empty() && remembered_nothing(&runner).await?);
    Ok(())
}

async fn remembered_nothing(runner: &Runner) -> Result<bool> {
    Ok(runner
        .history(session_id("ana", "t"))
        .owner("ana")
        .await?
        .is_empty())
}

#[test]
fn a_retry_just_after_a_crash_runs_the_turn_again() -> Result<()> {
    // It is slow enough for a stop to take hold, if the one for the dead run were obeyed.
    let answer = Step::text("Done.").after(millis(200));
    let (clerk, _) = scripted([Step::text("so far").then_hang(), answer]);
    let store = MemoryStore::new();
    let runner = move || {
        Runner::agent(&clerk)
            .store(store.clone())
            .lease_ttl(SECOND * 4)
    };
    let doomed = tokio::runtime::Runtime::new()?;
    let old = doomed.block_on(Page::of(&runner()));
    callspec::block_on(async move {
        let _watching = read_until(old.post(message("1", "Go")).await, "far").await;
        doomed.shutdown_background();
        assert_eq!(
            Page::of(&runner()).await.say("1", "Go").await.text(),
            "Done."
        );
        Ok(())
    })
}

#[tokio::test]
async fn a_shutdown_keeps_the_text_and_says_what_has_happened() -> Result<()> {
    let runner = Runner::agent(&echo().0);
    let page = Page::of(&runner).await;
    let _watching = read_until(page.post(message("1", "hang")).await, "far").await;
    runner.shutdown(millis(0)).await;
    assert_eq!(page.history().await, ["hang", "failed: so far"]);
    assert_eq!(page.post(message("2", "Hi")).await.status(), 503);
    Ok(())
}

#[tokio::test]
async fn an_edit_after_a_pause_that_expired_keeps_the_paused_turn() -> Result<()> {
    let (runner, _) = cashier([refund_of(7), Step::text("A"), Step::text("B")]);
    let runner = runner.journal_ttl(millis(1));
    let page = Page::of(&runner).await;
    page.say("1", "Pay").await;
    tokio::time::sleep(millis(5)).await;
    page.say("2", "News?").await;
    page.say("2", "Well?").await;
    let history = remembered(&runner).await;
    assert!(
        history[0] == "user: Pay" && !history.concat().contains("News?"),
        "{history:?}"
    );
    Ok(())
}
