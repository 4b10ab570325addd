//! Two runners on one store, as two processes would be.

use callspec::prelude::*;
use callspec::store::{Change, HISTORY, Write};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::common::*;

#[tokio::test(start_paused = true)]
async fn the_cache_never_serves_what_another_has_changed() -> Result<()> {
    for seed in 0..40 {
        let (mut random, store, (agent, engine)) =
            (fastrand::Rng::with_seed(seed), MemoryStore::new(), echo());
        let runners = [(); 2].map(|()| {
            Runner::agent(&agent)
                .store(store.clone())
                .history_window(99)
        });
        for number in 0..40 {
            match random.u32(..8) {
                0 => drop(store.delete("s").await?),
                1 => drop(
                    store
                        .write(&Write::new(
                            "s",
                            vec![Change::Cut {
                                log: HISTORY.into(),
                                after: random.u32(..4),
                            }],
                        ))
                        .await?,
                ),
                _ => {}
            }
            let expected = [stored(&runners[0]).await, vec![format!("user: {number}")]].concat();
            runners[random.usize(..2)]
                .run("s", number.to_string())
                .await?;
            assert_eq!(last_sent(&engine), expected, "seed {seed}");
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn waiting_is_in_order_and_a_long_queue_does_not_starve_another_process() -> Result<()> {
    let (store, (agent, engine)) = (MemoryStore::new(), echo());
    let [busy, other] = [(); 2].map(|()| {
        Runner::agent(&agent)
            .store(store.clone())
            .wait_in_line(SECOND * 60)
    });
    let queue =
        try_join_all((0..100).map(|number| busy.run("s", number.to_string()).into_future()));
    let latecomer = async {
        sleep(millis(15)).await;
        other.run("s", "late").await
    };
    try_join!(queue, latecomer)?;
    let mut order = Vec::from_iter(engine.sent().iter().map(|sent| sent.prompt()));
    let place = order.iter().position(|prompt| prompt == "late").unwrap();
    assert!(place < 6, "the other process came {place}th");
    order.remove(place);
    assert_eq!(
        order,
        Vec::from_iter((0..100).map(|number| number.to_string()))
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn waiting_has_a_deadline() {
    let store = MemoryStore::new();
    let [holder, other] = [(); 2].map(|()| Runner::agent(&echo().0).store(store.clone()));
    tokio::spawn(holder.run("s", "hang").into_future());
    sleep(SECOND).await;
    for runner in [holder, other] {
        let started = Instant::now();
        assert!(matches!(
            runner.run("s", "Hi").wait_in_line(SECOND * 3).await,
            Err(Error::SessionBusy)
        ));
        assert_eq!(started.elapsed().as_secs(), 3);
    }
}
