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
async fn race<T, F>(p: &Pair, work: impl Fn(Pair, Arc<dyn SessionStore>) -> F) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let tasks = [&p.a, &p.b]
        .into_iter()
        .cycle()
        .take(WORKERS)
        .map(|store| tokio::spawn(work(p.clone(), store.clone())));
    futures_util::future::try_join_all(tasks)
        .await
        .map_err(Error::other)?
        .into_iter()
        .collect()
}

async fn one_of_many_gets_the_lease(p: Pair) -> Checked {
    for round in 0..ROUNDS {
        let p = p.child(&round.to_string());
        let winners = race(&p, |p, store| async move {
            match store.acquire(&p.lease(LONG)).await {
                Err(Error::SessionBusy) => Ok(0),
                other => other.map(|_| 1),
            }
        });
        want!(winners.await?.iter().sum::<u32>(), 1);
        p.a.delete(&p.id).await?;
    }
    Ok(())
}

/// Counts up in the metadata, and appends the count to the log.
fn increment(p: &Pair, metadata: Option<&str>) -> Write {
    let next = (metadata
        .and_then(|count| count.parse::<usize>().ok())
        .unwrap_or(0)
        + 1)
    .to_string();
    Write {
        metadata: Some(next.clone()),
        ..p.put(&next)
    }
}

async fn expect_every_increment(p: &Pair) -> Checked {
    want!(
        p.keys("log").await?,
        Vec::from_iter((1..=WORKERS * ROUNDS).map(|count| count.to_string()))
    );
    Ok(())
}

async fn versions_lose_no_update(p: Pair) -> Checked {
    let count = |p: Pair, store: Arc<dyn SessionStore>| async move {
        let mut done = 0;
        while done < ROUNDS {
            let seen = store.session(&p.id).await?;
            tokio::task::yield_now().await;
            let expect = Expect::from(seen.as_ref().map(|session| session.version));
            match store
                .write(&Write {
                    expect,
                    ..increment(&p, seen.as_ref().map(|s| &*s.metadata))
                })
                .await
            {
                Err(Error::Conflict) => {}
                written => done += written.map(|_| 1)?,
            }
        }
        Ok(())
    };
    race(&p, count).await?;
    expect_every_increment(&p).await
}

async fn leases_lose_no_update(p: Pair) -> Checked {
    let count = |p: Pair, store: Arc<dyn SessionStore>| async move {
        let mut done = 0;
        while done < ROUNDS {
            let lease = p.lease(LONG);
            let acquired = store.acquire(&lease).await;
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            if !matches!(acquired, Err(Error::SessionBusy)) {
                let write = increment(&p, acquired?.as_ref().map(|session| &*session.metadata));
                done += store
                    .write(&Write {
                        lease: Some(lease.token),
                        release: true,
                        ..write
                    })
                    .await
                    .map(|_| 1)?;
            }
        }
        Ok(())
    };
    race(&p, count).await?;
    expect_every_increment(&p).await
}

async fn a_write_is_seen_whole(p: Pair) -> Checked {
    const BATCH: usize = 5;
    let is_whole = race(&p, |p, store| async move {
        let mut is_whole = true;
        for _ in 0..ROUNDS {
            let batch = p.lease(LONG).token.to_string();
            let changes = (0..BATCH)
                .map(|n| Change::put("log", format!("{batch}-{n}"), &batch))
                .collect();
            store.write(&Write::new(&p.id, changes)).await?;
            let seen = store
                .read(
                    &p.id,
                    "log",
                    &Select::After {
                        position: 0,
                        limit: u32::MAX,
                    },
                )
                .await?;
            is_whole &= seen
                .chunk_by(|a, b| a.data == b.data)
                .all(|batch| batch.len() == BATCH);
        }
        Ok(is_whole)
    });
    want!(is_whole.await?, [true; WORKERS]);
    want!(p.keys("log").await?.len(), WORKERS * ROUNDS * BATCH);
    want!(
        p.version().await?.map(|version| version.writes),
        Some((WORKERS * ROUNDS) as i64)
    );
    Ok(())
}
