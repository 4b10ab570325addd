//! Which failures a turn with an id replays, and which it tries again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callspec::engine::Finish;
use callspec::prelude::*;
use callspec::testkit::Step;
use tokio::time::Instant;

use crate::Shop;
use crate::common::*;

type Runs = Arc<AtomicUsize>;

/// A step that fails the first time.
async fn flaky(name: &str, runs: &Runs) -> Result<()> {
    let run = async {
        match runs.fetch_add(1, SeqCst) {
            0 => Err(Error::other(std::io::Error::other("it is down"))),
            _ => Ok(()),
        }
    };
    step(name, run).await
}

/// Runs the id twice, and expects a failure and then a success at once.
async fn twice(runner: &Runner<()>) {
    runner.run("s", "Go").id("job").await.unwrap_err();
    let started = Instant::now();
    runner.run("s", "Go").id("job").await.unwrap();
    assert!(started.elapsed() < SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_caught_step_is_not_mistaken_for_a_later_failure_with_its_text() {
    let runs = [Runs::default(), Runs::default(), Runs::default()];
    let runner = flow(&runs, async |[caught, fatal, _], _| {
        flaky("caught", &caught).await.unwrap_err();
        flaky("fatal", &fatal).await
    });
    twice(&runner).await;
    assert_eq!([&runs[0], &runs[1]].map(|it| it.load(SeqCst)), [1, 2]);

    let runs = [Runs::default(), Runs::default()];
    let runner = flow(&runs, async |[caught, own], _| {
        flaky("caught", &caught).await.unwrap_err();
        step("next", async { Ok(()) }).await?;
        if own.fetch_add(1, SeqCst) == 0 {
            Err(Error::other("it is down"))
        } else {
            Ok(())
        }
    });
    twice(&runner).await;
    assert_eq!(runs[0].load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_known_inside_the_flows_own_error() {
    #[derive(Debug)]
    struct Wrapped(Error);
    impl std::fmt::Display for Wrapped {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("something else")
        }
    }
    impl std::error::Error for Wrapped {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }
    let wrappers: [fn(Error) -> Error; 2] = [
        |error| Error::other(Wrapped(error)),
        |error| Error::other(format!("sending: {error}")),
    ];
    for wrap in wrappers {
        let runner = flow(&(Runs::default(), wrap), async |(runs, wrap), _| {
            flaky("send", &runs).await.map_err(wrap)
        });
        twice(&runner).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_keeps_its_type_inside_and_outside_its_turn() {
    let runner: Runner<()> = Runner::flow(async |_| {
        let error = flaky("send", &Runs::default()).await.unwrap_err();
        assert!(error.downcast_ref::<std::io::Error>().is_some());
        Err(error)
    });
    let error = runner.run("s", "Go").await.unwrap_err();
    assert!(matches!(error, Error::Other(cause) if cause.is::<std::io::Error>()));
}

#[tokio::test(start_paused = true)]
async fn a_flow_that_cleans_up_and_passes_the_error_on_can_be_run_again() {
    let shop = Shop::new();
    let runner = flow(&(shop.clone(), Runs::default()), async |(shop, runs), _| {
        let sent = flaky("send", &runs).await;
        if sent.is_err() {
            step("refund", async { Ok(shop.transfer(1).await) }).await?;
        }
        sent
    });
    twice(&runner).await;
    assert_eq!(shop.debits(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_ended_the_run_is_asked_for_again() -> Result<()> {
    let bad_replies = [
        Step::text("1").finish(Finish::Truncated),
        Step::text("1").finish(Finish::Refused),
        Step::text("no number"),
        Step::text("13"),
        Step::text("666"),
    ];
    for bad in bad_replies {
        let shop = Shop::new();
        let (base, engine) = scripted([Step::call("pay", r#"{"euros":5}"#), bad, Step::text("7")]);
        let judge = Guardrail::output("judge", async |answer| {
            let verdict = echo().0.call(answer).await?;
            Ok(if verdict.contains("666") {
                Verdict::reject("no")
            } else {
                Verdict::Pass
            })
        });
        let inner = base
            .to_builder()
            .tool(shop.pay())
            .guardrail(judge)
            .output::<u32>()
            .max_attempts(1);
        let inner = inner.validate(async |n| {
            Ok(if n == 13 {
                Verdict::reject("no")
            } else {
                Verdict::Pass
            })
        });
        let (lead, _) = scripted([Step::call("count", r#"{"input":"Go"}"#), Step::text("ok")]);
        let runner = Runner::agent(
            &lead
                .to_builder()
                .tool(inner.build()?.as_tool("count", ""))
                .build()?,
        );

        runner.run("s", "Go").id("job").await.unwrap_err();
        runner.run("s", "Go").id("job").await?;
        assert_eq!((engine.sent().len(), shop.debits()), (3, 1));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_divergence_is_reported_at_once_where_nothing_else_can_happen() {
    let store = MemoryStore::new();
    let run = |name: &'static str, is_spawned: bool| {
        let runner: Runner<()> = Runner::flow(async move |_| {
            let work = phase(name, echo().0.call("a"));
            if is_spawned {
                callspec::spawn(work).await?
            } else {
                work.await?
            };
            Err(Error::other("a bug"))
        });
        runner.store(store.clone()).run("s", "Go").id("job")
    };
    refusal(run("Old", false).await, "a bug");
    for (is_spawned, seconds) in [(false, 0), (true, 10)] {
        let started = Instant::now();
        refusal(run("New", is_spawned).await, r#"phase "New" #1"#);
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_that_has_paid_is_not_run_afresh_once_it_is_overtaken() -> Result<()> {
    let shop = Shop::new();
    let runner = shop.runner();
    shop.set_down(true);
    runner.run("s", "5").id("job").await.unwrap_err();
    runner.run("s", "News?").await?;
    refusal(runner.run("s", "5").id("job").await, "overtaken");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_long_conversation_replays() -> Result<()> {
    let (clerk, engine) = echo();
    let runner = flow(&clerk, async |clerk, _| {
        for number in 0..200 {
            clerk.call(number.to_string()).await?;
        }
        ask::<bool>("Sure?").await
    });
    let id = crate::pause(runner.run("s", "Go").await)
        .waiting
        .remove(0)
        .id;
    runner.resume("s", [Decision::answer(id, true)]).await?;
    assert_eq!(engine.sent().len(), 200);
    Ok(())
}
