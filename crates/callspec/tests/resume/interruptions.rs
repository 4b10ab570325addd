use callspec::prelude::*;

use crate::common::*;
use crate::{amounts, pay, payer, waiting};

#[tokio::test(start_paused = true)]
async fn a_tool_that_never_finished_runs_again_only_on_a_persons_word() -> Result<()> {
    type Decide = fn(String) -> Decision;
    let cases: [(Decide, _, &[u32]); 3] = [
        (Decision::approve, "paid 1, paid 500", &[1, 500, 500]),
        (
            |id| Decision::answer(id, "it went through"),
            "paid 1, it went through",
            &[1, 500],
        ),
        (
            |id| Decision::reject(id, "Too late."),
            "paid 1, This call was interrupted, and may or may not have taken effect. The person \
             chose not to run it again. Too late.",
            &[1, 500],
        ),
    ];
    for (decide, answer, ran) in cases {
        let paid = Log::new();
        let runner = Runner::agent(&payer(pay(&paid)).0).effect_grace(millis(0));
        assert!(matches!(
            runner.run("s", "1 500").id("t").timeout(millis(100)).await,
            Err(Error::Timeout(_))
        ));
        let pending = waiting(runner.run("s", "1 500").id("t")).await.remove(0);
        assert!(
            matches!(&pending.need, Need::Interrupted { idempotency_key, .. } if *idempotency_key == paid.all()[1].1)
        );
        assert_eq!(
            runner.resume("s", [decide(pending.id)]).await?.output,
            answer
        );
        assert_eq!(amounts(&paid), ran);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_second_interruption_needs_a_second_word() -> Result<()> {
    let paid = Log::new();
    let runner = Runner::agent(&payer(pay(&paid)).0)
        .effect_grace(millis(0))
        .timeout(millis(100));
    runner.run("s", "500").id("t").await.unwrap_err();
    let first = waiting(runner.resume("s", [])).await.remove(0).id;
    runner
        .resume("s", [Decision::approve(&first)])
        .await
        .unwrap_err();
    let second = waiting(runner.resume("s", [])).await.remove(0).id;
    refusal(
        runner.resume("s", [Decision::approve(first)]).await,
        "does not wait for it",
    );
    runner
        .resume("s", [Decision::approve(second)])
        .timeout(SECOND)
        .await?;
    assert_eq!(amounts(&paid), [500; 3]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_repeatable_tool_or_one_that_returned_an_error_runs_again_under_the_same_key()
-> Result<()> {
    for (message, repeatable) in [("500", true), ("13", false)] {
        let paid = Log::new();
        let runner = Runner::agent(
            &payer(if repeatable {
                pay(&paid).repeatable()
            } else {
                pay(&paid)
            })
            .0,
        )
        .effect_grace(millis(0));
        runner
            .run("s", message)
            .id("t")
            .timeout(millis(100))
            .await
            .unwrap_err();
        runner.run("s", message).id("t").await?;
        runner.run("s", message).id("u").await?;
        let keys = Vec::from_iter(paid.all().into_iter().map(|(_, key)| key));
        assert!(
            keys.len() == 3 && keys[0] == keys[1] && keys[1] != keys[2],
            "{keys:?}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_ran_out_of_its_own_time_counts_as_interrupted() {
    let runner = Runner::agent(&payer(pay(&Log::new()).timeout(millis(100))).0);
    refusal(runner.run("s", "500").id("t").await, "did not finish");
    assert!(matches!(
        waiting(runner.resume("s", [])).await[0].need,
        Need::Interrupted { .. }
    ));
}
