//! A resumed turn that ends before it has replayed what it said before its pause.

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use serde_json::{Map, Value};
use tokio::time::sleep;

use crate::client::{Page, backend};
use crate::common::*;
use crate::effects::choose;

/// A check that passes once, and hangs in a replay.
fn check_once(checks: &Log<()>) -> impl Future<Output = Result<Verdict>> + use<> {
    checks.push(());
    let is_resumed = checks.all().len() > 1;
    async move {
        if is_resumed {
            std::future::pending::<()>().await;
        }
        Ok(Verdict::Pass)
    }
}

fn messages(page: &Page) -> Vec<String> {
    let is_message = |line: &String| line.starts_with("user:") || line.starts_with("assistant:");
    page.lines().into_iter().filter(is_message).collect()
}

#[tokio::test]
async fn hanging_up_during_a_replay_keeps_what_was_said_before_the_pause() -> Result<()> {
    let checks = Log::new();
    let log = checks.clone();
    let refund = FunctionTool::new("refund", "Refund.", async |_: Map<String, Value>| {
        Ok("done")
    });
    let reply = Step::text("One moment.").and_call("refund", "{}");
    let clerk = agent("Clerk")
        .engine(ScriptedEngine::new([reply]))
        .guardrail(Guardrail::input("slow", move |_| check_once(&log)))
        .tool(refund.needs_approval());
    let events = Log::new();
    let runner = Runner::agent(&clerk.build()?).on_event(events.handler());
    let mut page = Page::open(backend(&runner)).await;
    page.say("20").await;

    let approval = choose(&page, "Approve");
    let response = page.post("threads.add_structured_input", approval).await;
    eventually(|| checks.all().len() == 2).await;
    drop(response);
    eventually(|| events.kinds().contains(&"turn_ended stopped".into())).await;

    let remembered = stored_in(&runner, &page.session()).await;
    assert_eq!(remembered, ["user: 20", "assistant: One moment."]);
    assert_eq!(messages(page.reload().await), remembered);
    Ok(())
}

#[tokio::test]
async fn a_second_pause_keeps_an_answer_that_the_replay_had_not_reached() -> Result<()> {
    let checks = Log::new();
    let drafter = echo().0;
    let clerk = agent("Clerk")
        .engine(echo().1)
        .guardrail(Guardrail::output("slow", move |_| check_once(&checks)));
    let runner = flow(
        &(drafter, clerk.build()?),
        async |(drafter, clerk), message| {
            if message == "Bye" {
                return Ok("Goodbye.".to_owned());
            }
            let draft_and_answer = async {
                drafter.call("draft").await?;
                drafter.call("first").await
            };
            phase("Write", draft_and_answer).persist().await?;
            let questions = async {
                sleep(millis(200)).await;
                ask::<bool>("Send?").await?;
                ask::<bool>("Sure?").await
            };
            let (answer, _) = tokio::try_join!(clerk.call(message).into_future(), questions)?;
            Ok(answer)
        },
    );
    let mut page = Page::open(backend(&runner)).await;
    page.say("Hi").await;
    let said = ["user: Hi", "assistant: re first", "assistant: re Hi"];
    assert_eq!(messages(&page), said);

    let yes = choose(&page, "Yes");
    page.stream("threads.add_structured_input", yes).await;
    assert!(page.items.last().unwrap().to_string().contains("Sure?"));
    assert_eq!(messages(&page), said);

    page.say("Bye").await;
    let remembered = stored_in(&runner, &page.session()).await;
    assert!(said.iter().all(|line| remembered.contains(&(*line).into())));
    assert_eq!(messages(&page)[..3], said);
    Ok(())
}
