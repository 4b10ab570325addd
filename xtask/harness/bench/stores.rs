//! What a turn costs on each store.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use callspec::prelude::*;
use callspec::store::{Change, HISTORY, IntoStore, Write};

use super::instant::{QUESTION, clerk, stepping};
use super::{heading, usage};
use crate::database::{self, Database, Kind};

const LENGTHS: [u32; 2] = [50, 10_000];
/// The window moves every ten turns, so ten in a row see each size of it once.
const TURNS_PER_ROUND: u32 = 10;
const ROUNDS: usize = 60;

pub(super) async fn run() -> Result<()> {
    heading(&["Median µs for a turn", "50 turns", "10,000 turns", "ratio"]);
    compare("memory", MemoryStore::new().into_store()).await?;
    for (name, kind) in [("SQLite", Kind::Sqlite), ("Postgres", Kind::Postgres)] {
        let database = Database::create(kind)?;
        compare(name, database::open(&database.location()).await?).await?;
    }
    Ok(())
}

async fn compare(name: &str, store: Arc<dyn SessionStore>) -> Result<()> {
    let warm = Runner::agent(&clerk()?).store(store.clone());
    for length in LENGTHS {
        for _ in 0..length {
            warm.run(length.to_string(), QUESTION).await?;
        }
    }
    let cold = warm.clone().cache_bytes(0);
    let with_effect = stepping(true)?.store(store.clone());
    for (way, runner, has_id) in [
        ("warm", &warm, false),
        ("cold", &cold, false),
        ("warm, with an id", &warm, true),
        ("warm, with an effect", &with_effect, false),
    ] {
        let turn = |length: u32| {
            let turn = runner.run(length.to_string(), QUESTION);
            if has_id {
                turn.id(fastrand::u64(..).to_string())
            } else {
                turn
            }
        };
        let mut times = LENGTHS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (length, times) in LENGTHS.into_iter().zip(&mut times) {
                let rewind = [(HISTORY, length), ("effects", 0)].map(|(log, after)| Change::Cut {
                    log: log.into(),
                    after,
                });
                store
                    .write(&Write::new(length.to_string(), rewind.into()))
                    .await?;
                turn(length).await?;
                for _ in 0..TURNS_PER_ROUND {
                    let started = Instant::now();
                    turn(length).await?;
                    times.push(started.elapsed());
                }
            }
        }
        let [short, long] = times.map(|mut times| usage::percentile_micros(&mut times, 50));
        println!(
            "| {name}, {way} | {short:.0} | {long:.0} | {:.2} |",
            long / short
        );
    }
    Ok(())
}
