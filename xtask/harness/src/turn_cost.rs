//! The time of a turn in a session of 50 turns, and in one of 10,000.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use callspec::BoxFuture;
use callspec::engine::{Completion, Engine, Request, Target};
use callspec::prelude::*;
use callspec::store::{Change, HISTORY, IntoStore, Write};

use crate::Tally;
use crate::database::{self, Database, Kind};

const LENGTHS: [u32; 2] = [50, 10_000];
/// The window moves every ten turns, so ten in a row see each size of it once.
const TURNS_PER_ROUND: u32 = 10;
const ROUNDS: usize = 40;
const LIMIT: f64 = 1.2;

/// Encodes the history as a real engine would, and answers at once.
struct Immediate(Target);

impl Engine for Immediate {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, callspec::Result<Completion>> {
        let encode = |item: &Item, out: &mut Vec<u8>| serde_json::to_writer(out, item).map_err(Error::other);
        let encoded = request.history().encode(&self.0, encode, |_| {});
        Box::pin(async { encoded.map(|()| Completion::new(Item::assistant("A parcel is on its way. ".repeat(20)))) })
    }
}

pub(crate) async fn run() -> Result<Tally> {
    let mut tally = Tally::default();
    println!("store     cache  µs at 50  µs at 10,000  ratio");
    compare("memory", MemoryStore::new().into_store(), &mut tally).await?;
    for (name, kind) in [("sqlite", Kind::Sqlite), ("postgres", Kind::Postgres)] {
        let database = Database::create(kind)?;
        compare(name, database::open(&database.location()).await?, &mut tally).await?;
    }
    Ok(tally)
}

async fn compare(name: &str, store: Arc<dyn SessionStore>, tally: &mut Tally) -> Result<()> {
    let warm =
        Runner::agent(&agent("Clerk").engine(Immediate(Target::new("instant", ()))).build()?).store(store.clone());
    let turn = async |runner: &Runner, length: u32| runner.run(length.to_string(), "Where is my parcel?").await;
    for length in LENGTHS {
        for _ in 0..length {
            turn(&warm, length).await?;
        }
    }
    for (cache, runner) in [("warm", warm.clone()), ("cold", warm.cache_bytes(0))] {
        let mut times = LENGTHS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (length, times) in LENGTHS.into_iter().zip(&mut times) {
                store
                    .write(&Write::new(length.to_string(), vec![Change::Cut { log: HISTORY.into(), after: length }]))
                    .await?;
                turn(&runner, length).await?;
                for _ in 0..TURNS_PER_ROUND {
                    let started = Instant::now();
                    turn(&runner, length).await?;
                    times.push(started.elapsed());
                }
            }
        }
        let [short, long] = times.map(|mut times| {
            times.sort();
            times[times.len() / 2].as_secs_f64() * 1e6
        });
        println!("{name:9} {cache:5} {short:9.0} {long:13.0} {:6.2}", long / short);
        tally.record(format!("{name}, {cache}"), within_limit(long / short));
    }
    Ok(())
}

fn within_limit(ratio: f64) -> Result<()> {
    ensure!(ratio <= LIMIT, "the ratio is over {LIMIT}");
    Ok(())
}
