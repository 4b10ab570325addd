//! A session store in Postgres 14 or later, which any number of processes on any machines may
//! share.
//!
//! ```no_run
//! use callspec_runner::Runner;
//! use callspec_store_postgres::PostgresStore;
//!
//! # async fn run() -> callspec_core::Result<()> {
//! let store = PostgresStore::connect("postgres://app@db.example.com/app").await?;
//! let runner = Runner::storeless_flow(|message| async { Ok(message) }).store(store);
//! # Ok(())
//! # }
//! ```

mod acquire;
mod group;
mod migrate;
mod reserve;
mod sql;
mod store;
mod write;

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};

use callspec_core::error::StoreError;
use callspec_core::store::{Lease, Write};
use callspec_core::{Error, Result, is_in_blocking_call};
use callspec_util::setting::postgres_url;
use group::Groups;
use reserve::Reserve;
pub use sqlx::PgPool;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgPoolOptions, PgSeverity};
use sqlx::{ConnectOptions, Connection};

const TRUSTED_IDLE: std::time::Duration = std::time::Duration::from_millis(50);

/// Sessions in Postgres. Clones share the pool, and one more connection that renews leases however
/// busy the pool is. Blocking calls get a second pool with the same settings.
///
/// Its tables and functions all start with `callspec_`, so the database may be the application's
/// own. Each operation is one statement in a short transaction, which those that arrive together
/// may share. There is no named statement or session state, so it works behind PgBouncer in
/// transaction mode.
#[derive(Clone)]
pub struct PostgresStore {
    usual: Arc<Connections>,
    /// A connection works only while the runtime that opened it runs, and a blocking call may be
    /// what holds that up.
    for_blocking_calls: Arc<OnceLock<Connections>>,
    is_read_only: bool,
}

struct Connections {
    pool: PgPool,
    reserve: Reserve,
    leases: Groups<Lease>,
    writes: Groups<Write>,
}

impl Connections {
    fn new(pool: PgPool, reserve: Reserve) -> Self {
        Self {
            pool,
            reserve,
            leases: Groups::new(),
            writes: Groups::new(),
        }
    }
}

impl PostgresStore {
    /// Connects to the database at `url` with a pool of 10, creating the tables if need be.
    ///
    /// # Errors
    /// If the server cannot be reached or refuses, or its tables are those of a newer callspec.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::from_pool(Self::pool(url).await?).await
    }

    /// Connects, and leaves the database as it is: every write fails, and the tables of an earlier
    /// release are not upgraded. The role needs only the right to select.
    ///
    /// # Errors
    /// As [`connect`](PostgresStore::connect), or if the database has no sessions' tables.
    pub async fn connect_read_only(url: &str) -> Result<Self> {
        let pool = Self::pool(url).await?;
        migrate::check(&pool).await.map_err(failure)??;
        Ok(Self {
            is_read_only: true,
            ..Self::new(pool, Reserve::default())
        })
    }

    async fn pool(url: &str) -> Result<PgPool> {
        // Neither the URL nor the parser's message is quoted: either may hold the password.
        let malformed = || {
            Error::Config(
                "the database URL must look like postgres://user:password@host:port/database"
                    .into(),
            )
        };
        let url = postgres_url(url);
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(malformed());
        }
        let options: PgConnectOptions = url.parse().map_err(|_| malformed())?;
        // PgBouncer refuses this start-up parameter.
        let options = options.extra_float_digits(None);
        // A pool would retry a dead server until its timeout, and then report only that.
        let probe = options.connect().await.map_err(failure)?;
        probe.close().await.map_err(failure)?;
        // A connection that has only just been used is not worth a round trip to test.
        let pool = PgPoolOptions::new()
            .test_before_acquire(false)
            .before_acquire(|db, since| {
                Box::pin(async move {
                    if since.idle_for >= TRUSTED_IDLE {
                        db.ping().await?;
                    }
                    Ok(true)
                })
            });
        Ok(pool.connect_lazy_with(options))
    }

    /// Uses the application's own pool, creating the tables if need be.
    ///
    /// # Errors
    /// If the server cannot be reached or refuses, or its tables are those of a newer callspec.
    pub async fn from_pool(pool: PgPool) -> Result<Self> {
        migrate::migrate(&pool).await.map_err(failure)??;
        let reserve = Reserve::take_from(&pool).await.map_err(failure)?;
        Ok(Self::new(pool, reserve))
    }

    fn new(pool: PgPool, reserve: Reserve) -> Self {
        Self {
            usual: Arc::new(Connections::new(pool, reserve)),
            for_blocking_calls: Arc::default(),
            is_read_only: false,
        }
    }

    fn connections(&self) -> &Connections {
        if !is_in_blocking_call() {
            return &self.usual;
        }
        self.for_blocking_calls.get_or_init(|| {
            let model = &self.usual.pool;
            let server = PgConnectOptions::clone(&model.connect_options());
            let pool = model.options().clone().connect_lazy_with(server);
            Connections::new(pool, Reserve::default())
        })
    }
}

fn failure(error: impl Borrow<sqlx::Error>) -> Error {
    /// Connection trouble, a rolled-back transaction, a shutdown, too many connections, a standby
    /// or a timeout.
    const TRANSIENT: [&str; 7] = ["08", "40", "57", "53300", "55P03", "25006", "25P03"];
    let error = error.borrow();
    let is_permanent = match error {
        // A server that dies in a commit may still have it after its recovery.
        sqlx::Error::Database(error) if is_panic(&**error) => false,
        sqlx::Error::Database(error) => !TRANSIENT
            .iter()
            .any(|class| error.code().is_some_and(|code| code.starts_with(class))),
        sqlx::Error::PoolClosed | sqlx::Error::Configuration(_) | sqlx::Error::Encode(_) => true,
        _ => false,
    };
    let message = format!("Postgres: {error}");
    if is_permanent {
        StoreError::permanent(message)
    } else {
        StoreError::transient(message)
    }
}

fn is_panic(error: &dyn DatabaseError) -> bool {
    let error = error.try_downcast_ref::<PgDatabaseError>();
    error.is_some_and(|error| error.severity() == PgSeverity::Panic)
}

impl std::fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}
