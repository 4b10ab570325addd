use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;
use crate::{Payment, amounts, pay, payer, waiting};

#[tokio::test]
async fn a_pause_holds_nothing_and_goes_on_elsewhere_one_decision_at_a_time() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let paid = Log::new();
    let events = Log::new();
    let (agent, engine) = payer(pay(&paid).needs_approval_if(|Payment { euros }| euros > 10));
    let process = async || {
        Runner::agent(&agent).store(
            SqliteStore::open(folder.path().join("chat.db"))
                .await
                .unwrap(),
        )
    };

    let asked = waiting(
        process()
            .await
            .run("s", "20 5 30")
            .owner("ana")
            .on_event(events.handler()),
    )
    .await;
    assert_eq!(
        Vec::from_iter(asked.iter().map(|pending| pending.need.to_string())),
        [20, 30].map(|n| format!(r#"Run pay with {{"euros":{n}}}?"#))
    );
    assert!(events.kinds().ends_with(&[
        "call_ended paused".into(),
        "paused".into(),
        "turn_ended paused".into()
    ]));

    let runner = process().await;
    assert_eq!(
        (
            runner.paused("s").owner("ana").await?.unwrap().waiting,
            stored(&runner).await.len()
        ),
        (asked.clone(), 0)
    );
    let approve = || Decision::approve(&asked[0].id);
    assert!(matches!(
        runner.paused("s").owner("bo").await,
        Err(Error::NotOwner)
    ));
    assert!(matches!(
        runner.resume("s", [approve()]).owner("bo").await,
        Err(Error::NotOwner)
    ));
    refusal(
        runner
            .resume("s", [Decision::answer(&asked[0].id, 1)])
            .owner("ana")
            .await,
        "approved or rejected",
    );
    assert_eq!(
        waiting(runner.resume("s", [approve()]).owner("ana")).await,
        asked[1..]
    );
    refusal(
        runner.resume("s", [approve()]).owner("ana").await,
        "already decided",
    );

    let reply = process()
        .await
        .resume("s", [Decision::reject(&asked[1].id, "Too much.")])
        .owner("ana")
        .await?;
    assert_eq!(
        reply.output,
        "paid 20, paid 5, The person did not allow this. Too much."
    );
    assert_eq!(
        (
            amounts(&paid),
            engine.sent().len(),
            runner.paused("s").owner("ana").await?
        ),
        (vec![5, 20], 2, None)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn it_works_deep_inside_a_team_and_a_flow_cannot_swallow_it() -> Result<()> {
    let paid = Log::new();
    let expert = payer(pay(&paid).needs_approval())
        .0
        .as_tool("delegate", "Delegate.");
    let (base, engine) = scripted([
        Step::call("transfer_to_b", "{}"),
        Step::call("delegate", r#"{"input":"7"}"#),
        Step::text("ok"),
    ]);
    let team = base
        .to_builder()
        .handoff(&base.to_builder().name("B").tool(expert).build()?)
        .build()?;
    let (slow, slow_engine) = scripted([Step::text("slow").after(SECOND)]);
    let runner = flow(&(team, slow), |(team, slow), message| async move {
        let deep = callspec::spawn(phase("Outer", phase("Inner", team.call(message))));
        Ok(format!(
            "{:?}",
            try_join!(deep, slow.call("meanwhile")).unwrap_or_default()
        ))
    });
    let asked = waiting(runner.run("s", "Go")).await;
    assert_eq!(
        runner
            .resume("s", [Decision::approve(&asked[0].id)])
            .await?
            .output,
        r#"("ok", "slow")"#
    );
    assert_eq!(
        (
            amounts(&paid),
            engine.sent().len(),
            slow_engine.sent().len()
        ),
        (vec![7], 3, 1)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_new_message_cancels_the_pause_and_an_approval_fits_no_other_call() -> Result<()> {
    let paid = Log::new();
    let runner =
        Runner::agent(&payer(pay(&paid).needs_approval_if(|Payment { euros }| euros > 10)).0);
    let first = waiting(runner.run("s", "20")).await.remove(0).id;
    waiting(runner.run("s", "20")).await;
    refusal(
        runner.resume("s", [Decision::approve(&first)]).await,
        "does not wait for it",
    );
    runner.run("s", "1").await?;
    refusal(
        runner.resume("s", [Decision::approve(first)]).await,
        "no unfinished turn",
    );
    assert_eq!((amounts(&paid), stored(&runner).await.len()), (vec![1], 10));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_approval_is_spent_by_a_run_that_fails() -> Result<()> {
    let paid = Log::new();
    let runner = Runner::agent(&payer(pay(&paid).needs_approval()).0);
    let asked = waiting(runner.run("s", "13")).await;
    refusal(
        runner.resume("s", [Decision::approve(&asked[0].id)]).await,
        "the bank is down",
    );
    let asked = waiting(runner.resume("s", [])).await;
    assert_eq!(amounts(&paid), [13]);
    runner
        .resume("s", [Decision::approve(&asked[0].id)])
        .await
        .map(drop)
}

#[tokio::test]
async fn where_nothing_can_pause_the_tool_does_not_run() {
    let paid = Log::new();
    let agent = payer(pay(&paid).needs_approval()).0;
    refusal(agent.call("5").await, "needs a turn to pause");
    let runner = flow(&agent, |agent, message| step("risky", agent.call(message)));
    refusal(
        runner.run("s", "5").await,
        r#"step "risky" #1 cannot pause"#,
    );
    assert_eq!(amounts(&paid).len(), 0);
}
