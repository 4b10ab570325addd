//! Refunds through ChatKit, in turns that go wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use callspec::prelude::*;
use callspec::store::{Change, HISTORY};
use callspec::testkit::{ScriptedEngine, Step};
use serde_json::Value;

use crate::client::{Page, backend, input};
use crate::common::*;

#[data]
struct Refund {
    euros: u64,
}

struct Desk {
    runner: Runner,
    engine: ScriptedEngine,
    ledger: Log<String>,
    /// While it is set, the model fails on a tool's result.
    is_down: Arc<AtomicBool>,
}

impl Desk {
    /// A refund takes as many milliseconds as euros. One of 20 to 99 needs approval.
    fn new() -> Self {
        let is_down = Arc::new(AtomicBool::new(false));
        let outage = is_down.clone();
        let engine = ScriptedEngine::from_fn(move |sent| {
            match (sent.tool_result(), sent.prompt().parse::<u64>()) {
                (Some(_), _) if outage.load(SeqCst) => Step::fail("overloaded"),
                (Some(_), _) => Step::text("Refunded."),
                (None, Ok(euros)) => Step::call("refund", json!({ "euros": euros })),
                _ if sent.prompt() == "twice" => Step::text("One moment.")
                    .and_call("refund", json!({ "euros": 20 }))
                    .and_call("refund", json!({ "euros": 21 })),
                _ if sent.prompt() == "fail" => Step::fail("overloaded"),
                _ => Step::text("Fine."),
            }
        });
        let ledger = Log::new();
        let log = ledger.clone();
        let refund = FunctionTool::new("refund", "Refund.", move |Refund { euros }| {
            let log = log.clone();
            async move {
                log.push("debit".to_owned());
                tokio::time::sleep(millis(euros)).await;
                log.push("credit".to_owned());
                Ok("done")
            }
        });
        let refund = refund.needs_approval_if(|Refund { euros }| (20..100).contains(&euros));
        let runner = Runner::agent(
            &agent("Clerk")
                .engine(engine.clone())
                .tool(refund)
                .build()
                .unwrap(),
        );
        Self {
            runner,
            engine,
            ledger,
            is_down,
        }
    }

    async fn page(&self) -> Page {
        Page::open(backend(&self.runner)).await
    }
}

pub(crate) fn choose(page: &Page, choice: &str) -> Value {
    let form = page
        .items
        .iter()
        .rfind(|item| item["type"] == "structured_input")
        .unwrap();
    json!({ "item_id": form["id"], "input": { "answers": { "answer": { "values": [choice] } } } })
}

#[tokio::test]
async fn a_retry_after_an_approved_refund_shows_it_as_made() {
    let desk = Desk::new();
    let mut page = desk.page().await;
    page.say("20").await;
    desk.is_down.store(true, SeqCst);
    page.stream("threads.add_structured_input", choose(&page, "Approve"))
        .await;
    assert_eq!(
        page.lines(),
        ["user: 20", "structured_input answered", "[refund]", "task"]
    );

    desk.is_down.store(false, SeqCst);
    page.retry(0).await;
    assert_eq!(
        page.lines(),
        ["user: 20", "[refund]", "assistant: Refunded."]
    );
    assert_eq!(desk.ledger.all(), ["debit", "credit"]);
}

#[tokio::test]
async fn a_retry_under_a_finished_refund_does_not_pay_again() {
    for message in ["15", "20"] {
        let desk = Desk::new();
        let mut page = desk.page().await;
        if page.say(message).await.lines()[1].ends_with("pending") {
            page.stream("threads.add_structured_input", choose(&page, "Approve"))
                .await;
        }
        page.retry(0).await;
        assert_eq!(page.lines()[1..], ["[refund]", "assistant: Refunded."]);
        assert_eq!(desk.ledger.all(), ["debit", "credit"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_form_whose_process_has_died_carries_the_turn_on() -> Result<()> {
    let desk = Desk::new();
    let mut page = desk.page().await;
    page.say("99").await;
    let _open = page
        .post("threads.add_structured_input", choose(&page, "Approve"))
        .await;
    eventually(|| !desk.ledger.all().is_empty()).await;
    // This is what a process that was killed just now would leave in the store.
    let remains = desk
        .runner
        .session_store()
        .unwrap()
        .export(&page.session())
        .await?
        .unwrap();

    // A tab that was not reloaded still has the first form.
    for choice in ["Carry on", "Reject", ""] {
        let restarted = Desk::new();
        restarted
            .runner
            .session_store()
            .unwrap()
            .import(&remains)
            .await?;
        let mut again = restarted.page().await;
        again.thread = page.thread.clone();
        assert_eq!(
            again.reload().await.lines()[1..],
            ["structured_input pending", "task"]
        );
        assert_eq!(
            again.items[1]["inputs"][0]["options"],
            json!([{ "value": "Carry on" }])
        );
        again
            .stream("threads.add_structured_input", choose(&again, choice))
            .await;
        assert_eq!(
            again.items[1]["inputs"][0]["answer"]["values"][0],
            "Approve"
        );
        let has_carried_on = again
            .items
            .last()
            .unwrap()
            .to_string()
            .contains("was interrupted");
        assert_eq!(has_carried_on, !choice.is_empty());
        again.say("99").await;
        assert_eq!(restarted.ledger.all(), NOTHING);
    }
    Ok(())
}

#[tokio::test]
async fn an_approval_lapses_with_a_new_message_unless_that_fails() {
    let desk = Desk::new();
    let mut page = desk.page().await;
    page.say("20").await.say("fail").await;
    assert_eq!(
        page.lines()[1..],
        ["structured_input pending", "user: fail", "task"]
    );

    page.say("Any news?").await;
    assert_eq!(page.lines()[1], "structured_input skipped");
    assert!(page.items[1].to_string().contains("lapsed"));
    assert_eq!(last_sent(&desk.engine)[0], "user: 20");

    let remembered = page.remembered(&desk.runner).await;
    page.retry(4).await;
    assert_eq!(page.remembered(&desk.runner).await, remembered);
    page.retry(2).await;
    assert_eq!(page.remembered(&desk.runner).await, remembered[..3]);
}

#[tokio::test]
async fn a_runner_that_keeps_its_pause_refuses_the_message() {
    let mut page = Page::open(backend(&Desk::new().runner.keep_pause())).await;
    page.say("20").await;
    let (status, _) = page
        .call("threads.add_user_message", json!({ "input": input("Hi") }))
        .await;
    assert_eq!((status, page.reload().await.items.len()), (409, 2));
}

#[tokio::test]
async fn a_closed_tab_lets_the_refund_finish() -> Result<()> {
    let desk = Desk::new();
    let mut page = desk.page().await;
    let open = page
        .stream_until("threads.create", json!({ "input": input("400") }), |page| {
            page.items.len() > 1
        })
        .await;
    eventually(|| !desk.ledger.all().is_empty()).await;
    drop(open);
    eventually(|| desk.ledger.all().len() == 2).await;
    desk.runner.flush().await;
    let task = &page.reload().await.items[1]["workflow"]["tasks"][0];
    assert_eq!(task["status_indicator"], "complete");
    page.say("400").await;
    assert_eq!(desk.ledger.all(), ["debit", "credit"]);
    Ok(())
}

#[tokio::test]
async fn a_retry_of_an_earlier_message_takes_a_later_pause_along() -> Result<()> {
    let desk = Desk::new();
    let mut page = desk.page().await;
    page.say("fail").await.say("20").await.retry(0).await;
    assert_eq!(last_sent(&desk.engine), ["user: fail"]);
    assert_eq!(desk.runner.paused(page.session()).owner("ana").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_thread_shows_what_a_supervisor_has_decided_through_the_runner() -> Result<()> {
    for reloads in [true, false] {
        let desk = Desk::new();
        let mut page = desk.page().await;
        page.say("20").await;
        page.say("fail").await;
        let waiting = desk
            .runner
            .waiting(callspec::store::List::first(1))
            .await?
            .remove(0);
        let decision = Decision::approve(&waiting.pause.waiting[0].id).by("sam");
        let resumed = desk.runner.resume(&waiting.id, [decision]);
        resumed.owner(waiting.owner.unwrap()).await?;

        if reloads {
            let lines = page.reload().await.lines();
            assert_eq!(lines.last().unwrap(), "assistant: Refunded.");
            let (status, _) = page
                .call("threads.add_structured_input", choose(&page, "Approve"))
                .await;
            assert_eq!(status, 409);
        }
        page.say("Thanks").await;
        let expected = [
            "user: 20",
            "structured_input skipped",
            "user: fail",
            "task",
            "assistant: Refunded.",
            "user: Thanks",
            "assistant: Fine.",
        ];
        assert_eq!(page.reload().await.lines(), expected);
        assert!(page.items[1].to_string().contains("approved elsewhere"));
        assert_eq!(desk.ledger.all(), ["debit", "credit"]);

        // Going back to the message that failed keeps the refund, which the history has before it.
        page.retry(2).await;
        let remembered = page.remembered(&desk.runner).await;
        assert_eq!(remembered.last().unwrap(), "assistant: Refunded.");
    }
    Ok(())
}

#[tokio::test]
async fn an_effect_that_ends_while_its_turn_is_being_stored_shows_as_complete() -> Result<()> {
    let may_end = Arc::new(tokio::sync::Notify::new());
    let ledger = Log::new();
    let pay = {
        let (may_end, ledger) = (may_end.clone(), ledger.clone());
        FunctionTool::new("pay", "Pay.", move |_: Value| {
            let (may_end, ledger) = (may_end.clone(), ledger.clone());
            async move {
                ledger.push("debit");
                may_end.notified().await;
                ledger.push("credit");
                Ok("paid")
            }
        })
    };
    let paid = ledger.clone();
    let store = tampered::Tampered::new(move |store, write| {
        let (may_end, paid) = (may_end.clone(), paid.clone());
        async move {
            let adds_turn =
                |change: &Change| matches!(change, Change::Put { log, .. } if log == HISTORY);
            if write.changes.iter().any(adds_turn) {
                may_end.notify_one();
                eventually(|| paid.all().len() == 2).await;
            }
            store.write(&write).await
        }
    });
    let (clerk, _) = scripted([Step::call("pay", "{}")]);
    let runner = Runner::agent(&clerk.to_builder().tool(pay).build()?).store(store);
    let mut page = Page::open(backend(&runner)).await;
    let has_task = |page: &Page| page.items.len() > 1;
    let open = page
        .stream_until(
            "threads.create",
            json!({ "input": input("Pay.") }),
            has_task,
        )
        .await;
    eventually(|| !ledger.all().is_empty()).await;
    drop(open);
    eventually(|| ledger.all().len() == 2).await;
    runner.shutdown(SECOND * 10).await;
    let task = &page.reload().await.items[1]["workflow"]["tasks"][0];
    assert_eq!(task["status_indicator"], "complete");
    Ok(())
}

#[tokio::test]
async fn a_retry_of_a_message_that_failed_during_a_pause_keeps_the_paused_turn() {
    let desk = Desk::new();
    let mut page = desk.page().await;
    page.say("20").await;
    page.say("fail").await;
    page.stream("threads.add_structured_input", choose(&page, "Approve"))
        .await;
    let failed = page.lines().iter().position(|line| line == "user: fail");
    page.retry(failed.unwrap()).await;
    assert_eq!(
        stored_in(&desk.runner, &page.session()).await[0],
        "user: 20"
    );
}

#[tokio::test]
async fn a_retry_of_a_message_that_failed_between_two_approvals_keeps_the_paused_turn() {
    for ending in ["approved", "new message", "retry"] {
        let desk = Desk::new();
        let mut page = desk.page().await;
        page.say("twice").await;
        page.say("fail").await;
        page.stream("threads.add_structured_input", choose(&page, "Approve"))
            .await;
        let failed = |page: &Page| page.lines().iter().position(|line| line == "user: fail");
        if ending == "retry" {
            page.retry(failed(&page).unwrap()).await;
            assert!(page.lines().contains(&"assistant: One moment.".into()));
        }
        if ending == "new message" {
            page.say("Hi").await;
        } else {
            page.stream("threads.add_structured_input", choose(&page, "Approve"))
                .await;
        }
        page.retry(failed(&page).unwrap()).await;
        let history = stored_in(&desk.runner, &page.session()).await;
        assert_eq!(history.first().unwrap(), "user: twice", "{ending}");
    }
}

#[tokio::test]
async fn a_retry_keeps_a_turn_whose_pause_was_ended_elsewhere() -> Result<()> {
    for says_more in [false, true] {
        let desk = Desk::new();
        let mut page = desk.page().await;
        page.say("20").await;
        page.say("fail").await;
        desk.runner.end_pause(page.session()).owner("ana").await?;
        if says_more {
            page.say("Hi").await;
        }
        let failed = page.lines().iter().position(|line| line == "user: fail");
        page.retry(failed.unwrap()).await;
        let history = stored_in(&desk.runner, &page.session()).await;
        assert_eq!(history.first().unwrap(), "user: 20");
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_of_a_failed_message_keeps_the_answer_of_the_turn_that_overtook_it() -> Result<()> {
    for is_approved_elsewhere in [false, true] {
        let desk = Desk::new();
        let mut page = desk.page().await;
        page.say("20").await;
        page.say("fail").await;
        if is_approved_elsewhere {
            let pause = desk.runner.paused(page.session()).owner("ana").await?;
            let approval = Decision::approve(&pause.unwrap().waiting[0].id);
            let resumed = desk.runner.resume(page.session(), [approval]);
            resumed.owner("ana").await?;
            page.reload().await;
        } else {
            let approval = choose(&page, "Approve");
            page.stream("threads.add_structured_input", approval).await;
        }
        let answer = stored_in(&desk.runner, &page.session())
            .await
            .pop()
            .unwrap();
        assert!(answer.starts_with("assistant: "));

        let failed = page.lines().iter().position(|line| line == "user: fail");
        for _ in 0..2 {
            page.retry(failed.unwrap()).await;
            let remembered = stored_in(&desk.runner, &page.session()).await;
            assert!(remembered.contains(&answer) && page.lines().contains(&answer));
        }
    }
    Ok(())
}
