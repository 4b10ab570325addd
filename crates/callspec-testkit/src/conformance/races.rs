use std::sync::Arc;

use callspec_core::store::{Change, Expect, Select, SessionStore, Write};
use callspec_core::{Error, Result};

use super::{Checked, LONG, Pair, checks, want};

checks![
    one_of_many_gets_the_lease,
    versions_lose_no_update,
    leases_lose_no_update,
    a_write_is_seen_whole
];

const WORKERS: usize = 6;
const ROUNDS: usize = 8;

/// Runs `work` in several tasks at once, half of them on each handle.
async fn race<T, F>(pair: &Pair, work: impl Fn(Pair, Arc<dyn SessionStore>) -> F) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let tasks = [&pair.a, &pair.b]
        .into_iter()
        .cycle()
        .take(WORKERS)
        .map(|store| tokio::spawn(work(pair.clone(), store.clone())));
    let results = futures_util::future::try_join_all(tasks)
        .await
        .map_err(Error::other)?;
    results.into_iter().collect()
}

async fn one_of_many_gets_the_lease(pair: Pair) -> Checked {
    for round in 0..ROUNDS {
        let pair = pair.child(&round.to_string());
        let winners = race(&pair, |pair, store| async move {
            match store.acquire(&pair.lease(LONG)).await {
                Err(Error::SessionBusy) => Ok(0),
                other => other.map(|_| 1),
            }
        });
        want!(winners.await?.iter().sum::<u32>(), 1);
        pair.a.delete(&pair.id).await?;
    }
    Ok(())
}

/// Counts up in the metadata, and appends the count to the log.
fn increment(pair: &Pair, metadata: Option<&str>) -> Write {
    let count: usize = metadata.and_then(|count| count.parse().ok()).unwrap_or(0);
    let next = (count + 1).to_string();
    Write {
        metadata: Some(next.clone()),
        ..pair.put(&next)
    }
}

async fn expect_every_increment(pair: &Pair) -> Checked {
    want!(
        pair.keys("log").await?,
        Vec::from_iter((1..=WORKERS * ROUNDS).map(|count| count.to_string()))
    );
    Ok(())
}

async fn versions_lose_no_update(pair: Pair) -> Checked {
    let count = |pair: Pair, store: Arc<dyn SessionStore>| async move {
        let mut done = 0;
        while done < ROUNDS {
            let seen = store.session(&pair.id).await?;
            tokio::task::yield_now().await;
            let expect = Expect::from(seen.as_ref().map(|session| session.version));
            let metadata = seen.as_ref().map(|session| &*session.metadata);
            let write = Write {
                expect,
                ..increment(&pair, metadata)
            };
            match store.write(&write).await {
                Ok(_) => done += 1,
                Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    race(&pair, count).await?;
    expect_every_increment(&pair).await
}

async fn leases_lose_no_update(pair: Pair) -> Checked {
    let count = |pair: Pair, store: Arc<dyn SessionStore>| async move {
        let mut done = 0;
        while done < ROUNDS {
            let lease = pair.lease(LONG);
            let acquired = store.acquire(&lease).await;
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            let seen = match acquired {
                Err(Error::SessionBusy) => continue,
                other => other?,
            };
            let metadata = seen.as_ref().map(|session| &*session.metadata);
            let write = Write {
                lease: Some(lease.token),
                release: true,
                ..increment(&pair, metadata)
            };
            store.write(&write).await?;
            done += 1;
        }
        Ok(())
    };
    race(&pair, count).await?;
    expect_every_increment(&pair).await
}

async fn a_write_is_seen_whole(pair: Pair) -> Checked {
    const BATCH: usize = 5;
    let is_whole = race(&pair, |pair, store| async move {
        let mut is_whole = true;
        for _ in 0..ROUNDS {
            let batch = pair.lease(LONG).token.to_string();
            let changes = (0..BATCH)
                .map(|index| Change::put("log", format!("{batch}-{index}"), &batch))
                .collect();
            store.write(&Write::new(&pair.id, changes)).await?;
            let everything = Select::After {
                position: 0,
                limit: u32::MAX,
            };
            let seen = store.read(&pair.id, "log", &everything).await?;
            is_whole &= seen
                .chunk_by(|entry, next| entry.data == next.data)
                .all(|batch| batch.len() == BATCH);
        }
        Ok(is_whole)
    });
    want!(is_whole.await?, [true; WORKERS]);
    want!(pair.keys("log").await?.len(), WORKERS * ROUNDS * BATCH);
    want!(
        pair.version().await?.map(|version| version.writes),
        Some((WORKERS * ROUNDS) as i64)
    );
    Ok(())
}
