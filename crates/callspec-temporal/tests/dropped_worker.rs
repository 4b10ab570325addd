//! In a process of its own, since it counts the panics of every thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use callspec::prelude::*;
use callspec::store::Uuid;
use callspec_temporal::Fleet;

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

#[test]
fn a_worker_that_goes_with_its_runtime_does_not_panic() -> Result<()> {
    let Some(url) = callspec::testkit::service("CALLSPEC_TEST_TEMPORAL") else {
        return Ok(());
    };
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.store(true, SeqCst);
        report(panic);
    }));

    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(async {
        let runner: Runner = Runner::flow(async |message| Ok(message));
        let fleet = Fleet::connect(&url, &Uuid::new_v4().to_string(), runner).await?;
        let turn = fleet.submit("s", "Hi").await?;
        tokio::select! {
            worked = fleet.worker().run_until(std::future::pending()) => worked,
            status = turn.wait() => status.map(drop),
        }
    })?;
    drop(runtime);
    assert!(!HAS_PANICKED.load(SeqCst));
    Ok(())
}
