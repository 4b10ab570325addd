use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use callspec::error::StoreError;
use callspec::prelude::*;
use callspec::testkit::Step;

use crate::common::*;
use crate::tampered::Tampered;

/// A store whose first writes report a lost connection, after taking effect or before.
fn flaky(failures: u32, lands: bool) -> Tampered {
    let seen = Arc::new(AtomicU32::new(0));
    Tampered::new(move |store, write| {
        let fails = seen.fetch_add(1, SeqCst) < failures;
        async move {
            let written = if lands || !fails {
                store.write(&write).await
            } else {
                Err(Error::Conflict)
            };
            if fails {
                Err(StoreError::transient("connection reset"))
            } else {
                written
            }
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_acknowledgement_is_lost_is_neither_doubled_nor_denied() -> Result<()> {
    for (failures, lands) in [(1, true), (3, true), (1, false), (3, false)] {
        let (agent, engine) = echo();
        let runner = Runner::agent(&agent).store(flaky(failures, lands));
        runner.run("s", "a").await?;
        runner.run("s", "b").await?;
        assert_eq!(
            last_sent(&engine),
            ["user: a", "assistant: re a", "user: b"]
        );
        assert_eq!(stored(&runner).await.len(), 4);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn when_writes_keep_failing_the_report_matches_what_is_stored() {
    for lands in [true, false] {
        let runner = Runner::agent(&echo().0).store(flaky(u32::MAX, lands));
        assert_eq!(runner.run("s", "a").await.is_ok(), lands);
        assert_eq!(stored(&runner).await.len(), if lands { 2 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_has_begun_finishes_without_its_caller() {
    let slow = Tampered::new(async |store, write| {
        tokio::time::sleep(SECOND * 2).await;
        store.write(&write).await
    });
    let events = Log::new();
    let runner = Runner::agent(&echo().0)
        .store(slow)
        .on_event(events.handler());
    tokio::time::timeout(SECOND, runner.run("s", "a"))
        .await
        .unwrap_err();
    assert_eq!(events.kinds().last().unwrap(), "call_ended ok");
    tokio::time::sleep(SECOND * 2).await;
    assert_eq!(
        (
            &**events.kinds().last().unwrap(),
            stored(&runner).await.len()
        ),
        ("turn_ended ok", 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_lost_its_lease_takes_no_further_step() -> Result<()> {
    let ((agent, engine), store) = (
        scripted([Step::call("t", "{}").after(SECOND * 20), Step::text("late")]),
        MemoryStore::new(),
    );
    let runner = Runner::agent(&agent).store(store.clone());
    let turn = tokio::spawn(runner.run("s", "a").into_future());
    tokio::time::sleep(SECOND).await;
    store.delete("s").await?;
    assert!(matches!(turn.await.unwrap(), Err(Error::LeaseLost)));
    assert_eq!((engine.sent().len(), stored(&runner).await.len()), (1, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_bounded_memory_store_refuses_and_discards_nothing() -> Result<()> {
    let store = MemoryStore::bounded(4000);
    let runner = Runner::agent(&echo().0).store(store.clone());
    runner.run("s", "x".repeat(1000)).await?;
    refusal(runner.run("t", "x".repeat(1000)).await, "memory are full");
    assert_eq!(stored(&runner).await.len(), 2);
    store.delete("s").await?;
    runner.run("t", "x".repeat(1000)).await.map(drop)
}
