use callspec::prelude::*;
use callspec::testkit::Step;
use futures_util::FutureExt;

use crate::common::*;

/// Take a while, or for ever.
#[tool]
async fn work(endless: bool) -> &'static str {
    if endless {
        std::future::pending().await
    } else {
        "done"
    }
}

/// Stops a turn once it is stuck, and gives what the session then holds.
async fn stopped(runner: Runner) -> Vec<String> {
    let events = Log::new();
    let turn = runner.run("s", "Hi").stream().on_event(events.handler());
    let handle = turn.handle();
    let running = tokio::spawn(turn.into_future());
    tokio::time::sleep(SECOND).await;
    handle.stop();
    assert!(matches!(running.await.unwrap(), Err(Error::Stopped)));
    assert_eq!(events.kinds().last().unwrap(), "turn_ended stopped");
    assert!(handle.usage().requests > 0);
    stored(&runner).await
}

fn worker(steps: impl IntoIterator<Item = Step>) -> Agent {
    scripted(steps).0.to_builder().tool(work).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn stop_keeps_the_message_finished_rounds_and_the_text_shown() {
    let agent = worker([
        Step::call("work", r#"{"endless":false}"#),
        Step::text("So far").then_hang(),
    ]);
    let kept = [
        "user: Hi",
        r#"call: work({"endless":false})"#,
        "result: done",
        "assistant: So far",
    ];
    assert_eq!(stopped(Runner::agent(&agent)).await, kept);
}

#[tokio::test(start_paused = true)]
async fn stop_never_keeps_a_call_without_its_result() {
    let agent = worker([Step::text("One moment").and_call("work", r#"{"endless":true}"#)]);
    assert_eq!(
        stopped(Runner::agent(&agent)).await,
        ["user: Hi", "assistant: One moment"]
    );
}

#[tokio::test(start_paused = true)]
async fn stop_keeps_no_scratch_work_and_nothing_that_was_not_shown() {
    let scratch = flow(&echo().0, |agent, _| {
        phase("Draft", agent.call("hang").stream())
    });
    assert_eq!(stopped(scratch).await, ["user: Hi"]);
    let silent = flow(&echo().0, |agent, _| {
        phase("Final", agent.call("hang").stream().silent()).persist()
    });
    assert_eq!(stopped(silent).await, ["user: Hi"]);
}

#[tokio::test(start_paused = true)]
async fn stop_in_a_persisted_phase_keeps_its_latest_text() {
    let runner = flow(&echo().0, |agent, _| {
        let body = async move {
            agent
                .call("draft")
                .stream()
                .await
                .and(agent.call("hang").stream().await)
        };
        phase("Final", body).persist()
    });
    assert_eq!(stopped(runner).await, ["user: Hi", "assistant: so far"]);
}

#[tokio::test(start_paused = true)]
async fn stop_keeps_a_guarded_message_only_once_it_has_passed() {
    let checking = |time| {
        Guardrail::input("slow", move |_| {
            tokio::time::sleep(time).map(|()| Ok(Verdict::Pass))
        })
    };
    let guarded = |time| {
        Runner::agent(
            &worker([Step::text("").then_hang()])
                .to_builder()
                .guardrail(checking(time))
                .build()
                .unwrap(),
        )
    };
    let idle = Runner::flow(|_| std::future::pending())
        .run_config(RunConfig::new().guardrail(checking(millis(1))));
    for (runner, kept) in [(guarded(millis(1)), 1), (guarded(2 * SECOND), 0), (idle, 0)] {
        let turn = runner.run("s", "Hi");
        let handle = turn.handle();
        let running = tokio::spawn(turn.into_future());
        tokio::time::sleep(SECOND).await;
        handle.stop();
        assert!(matches!(running.await.unwrap(), Err(Error::Stopped)));
        assert_eq!(stored(&runner).await.len(), kept);
    }
}
