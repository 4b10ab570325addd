use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use futures_util::future::try_join_all;

use crate::common::*;

/// Branches that share a phase, sleep and finish in a random order, so what each call sees depends
/// on that order.
#[tokio::test(start_paused = true)]
async fn concurrent_calls_replay_in_the_order_in_which_they_finished() -> Result<()> {
    for seed in 0..300 {
        let random = std::sync::Mutex::new(fastrand::Rng::with_seed(seed));
        let engine = ScriptedEngine::from_fn(move |sent| {
            let mut random = random.lock().unwrap();
            Step::text(format!(
                "{} saw {} #{}",
                sent.prompt(),
                sent.history.len(),
                random.u64(..)
            ))
            .after(millis(random.u64(..50)))
        });
        let answers = Log::new();
        let runner = flow(
            &(agent("A").engine(engine).build()?, answers.clone()),
            |(agent, answers), _| {
                let branch = move |branch: u64| {
                    let agent = agent.clone();
                    let answers = answers.clone();
                    async move {
                        for round in 0..3 {
                            answers.push(agent.call(format!("{branch}.{round}")).await?);
                        }
                        Ok(())
                    }
                };
                let body = async move {
                    let spawned = callspec::spawn(branch(9));
                    try_join!(try_join_all((0..3).map(&branch)), spawned)?;
                    Ok(Scope::current().phase_items().len())
                };
                phase("P", body)
            },
        );
        let mut earlier = Vec::new();
        let mut patience = fastrand::Rng::with_seed(seed);
        loop {
            let result = runner
                .run("s", "Go")
                .id("t")
                .timeout(millis(patience.u64(1..60)))
                .await;
            let now = answers.take();
            assert!(
                now.starts_with(&earlier),
                "seed {seed}: {earlier:#?} became {now:#?}"
            );
            earlier = now;
            match result {
                Err(Error::Timeout(_)) => {}
                result => break assert_eq!(result?.output, 24, "seed {seed}"),
            }
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_replay_waits_for_a_branch_that_sleeps() -> Result<()> {
    let (agent, _) = scripted([
        Step::text("slow").after(SECOND * 99),
        Step::text("late"),
        Step::fail("down"),
        Step::text("end"),
    ]);
    let runner = flow(&agent, |agent, _| async move {
        let sleeper = async {
            tokio::time::sleep(SECOND * 60).await;
            agent.call("b").await
        };
        try_join!(agent.call("a"), sleeper)?;
        agent.call("c").await
    });
    runner.run("s", "Go").id("t").await.unwrap_err();
    runner.run("s", "Go").id("t").await?;
    assert_eq!(
        stored(&runner).await[..4],
        ["user: b", "assistant: late", "user: a", "assistant: slow"]
    );
    Ok(())
}
