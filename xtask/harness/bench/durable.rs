//! A turn on each database, beside a floor that only reads once and makes as many durable writes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::PgPool;

use super::instant::{QUESTION, stepping};
use super::{heading, usage};
use crate::database::{self, Database, Kind};

const CALLERS: usize = 10;
const SESSIONS_PER_CALLER: usize = 50;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(2);
const GOAL: f64 = 0.6;
/// About the size of a turn's entry.
const ENTRY_BYTES: usize = 700;

const CREATE: &str = "CREATE TABLE floor (session text, position bigint, data text, PRIMARY KEY (session, position))";
const READ: &str = "SELECT coalesce(max(position), 0) FROM floor WHERE session = $1";
const WRITE: &str = "INSERT INTO floor VALUES ($1, $2, $3)";

#[derive(Clone)]
enum Floor {
    Sqlite(Arc<Mutex<rusqlite::Connection>>),
    Postgres(PgPool),
}

impl Floor {
    async fn open(kind: Kind, location: &str) -> Result<Self> {
        Ok(match kind {
            Kind::Sqlite => {
                let db = rusqlite::Connection::open(format!("{location}.floor"))?;
                db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
                db.execute_batch(CREATE)?;
                Self::Sqlite(Arc::new(db.into()))
            }
            Kind::Postgres => {
                let pool = sqlx::pool::PoolOptions::new().test_before_acquire(false);
                let pool = pool.connect(location).await?;
                sqlx::raw_sql(CREATE).execute(&pool).await?;
                Self::Postgres(pool)
            }
        })
    }

    async fn turn(self, session: String, writes: i64) -> Result<()> {
        let data = "x".repeat(ENTRY_BYTES);
        match self {
            Self::Sqlite(db) => {
                let db = db.lock().expect("no turn has panicked");
                let last: i64 = db
                    .prepare_cached(READ)?
                    .query_one([&session], |row| row.get(0))?;
                for position in last + 1..=last + writes {
                    db.prepare_cached(WRITE)?
                        .execute((&session, position, &data))?;
                }
            }
            Self::Postgres(pool) => {
                let last: i64 = sqlx::query_scalar(READ)
                    .bind(&session)
                    .fetch_one(&pool)
                    .await?;
                for position in last + 1..=last + writes {
                    let write = sqlx::query(WRITE).bind(&session).bind(position).bind(&data);
                    write.execute(&pool).await?;
                }
            }
        }
        Ok(())
    }
}

/// With `check`, it fails if the goal is missed.
pub(super) async fn run(check: bool) -> Result<()> {
    heading(&[
        "Turns a second, 10 callers",
        "floor",
        "callspec",
        "ratio",
        "goal",
    ]);
    let mut is_met = true;
    for (name, kind) in [("SQLite", Kind::Sqlite), ("Postgres", Kind::Postgres)] {
        for (way, has_effect, writes) in [("read-only", false, 1), ("with an effect", true, 3)] {
            let database = Database::create(kind)?;
            let floor = Floor::open(kind, &database.location()).await?;
            let runner = stepping(has_effect)?.store(database::open(&database.location()).await?);
            let mut rounds = Vec::new();
            for _ in 0..ROUNDS {
                let (floor, runner) = (floor.clone(), runner.clone());
                let of_floor = rate(move |session| floor.clone().turn(session, writes)).await?;
                let own = rate(move |session| {
                    let turn = runner.run(session, QUESTION);
                    async { Ok(turn.await.map(drop)?) }
                })
                .await?;
                rounds.push((own / of_floor, of_floor, own));
            }
            rounds.sort_by(|one, other| one.0.total_cmp(&other.0));
            let (ratio, of_floor, own) = rounds[ROUNDS / 2];
            println!("| {name}, {way} | {of_floor:.0} | {own:.0} | {ratio:.2} | {GOAL} |");
            is_met &= ratio >= GOAL;
        }
    }
    ensure!(is_met || !check, "a store has missed its goal");
    Ok(())
}

async fn rate<F>(turn: impl Fn(String) -> F + Clone + Send + 'static) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let work = move |caller, count| turn(format!("{caller}-{}", count % SESSIONS_PER_CALLER));
    Ok(usage::under_load(CALLERS, ROUND, work).await?.per_second)
}
