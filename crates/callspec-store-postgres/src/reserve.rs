//! A connection for renewing leases, which nothing that uses the pool can take.

use sqlx::pool::PoolConnection;
use sqlx::{ConnectOptions, PgConnection, PgPool, Postgres};
use tokio::sync::{Mutex, MutexGuard};

/// Empty once its connection has failed.
#[derive(Default)]
pub(crate) struct Reserve(Mutex<Option<PgConnection>>);

/// A connection for one renewal.
pub(crate) enum Loan<'a> {
    Pooled(PoolConnection<Postgres>),
    /// It is closed unless it is [kept](Loan::keep), since a renewal may be dropped half way.
    Reserved(PgConnection, MutexGuard<'a, Option<PgConnection>>),
}

impl Reserve {
    /// It comes from the pool, so that it is set up as the application wants. The pool then opens
    /// another in its place.
    pub(crate) async fn take_from(pool: &PgPool) -> sqlx::Result<Self> {
        Ok(Self(Mutex::new(Some(pool.acquire().await?.detach()))))
    }

    pub(crate) async fn connection<'a>(&'a self, pool: &PgPool) -> sqlx::Result<Loan<'a>> {
        let mut slot = match self.0.try_lock() {
            Ok(slot) => slot,
            Err(_) if let Some(idle) = pool.try_acquire() => return Ok(Loan::Pooled(idle)),
            Err(_) => self.0.lock().await,
        };
        let is_exhausted =
            pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections();
        let connection = match slot.take() {
            Some(connection) => connection,
            None if is_exhausted => pool.connect_options().connect().await?,
            None => pool.acquire().await?.detach(),
        };
        Ok(Loan::Reserved(connection, slot))
    }
}

impl Loan<'_> {
    pub(crate) fn get(&mut self) -> &mut PgConnection {
        match self {
            Self::Pooled(connection) => connection,
            Self::Reserved(connection, _) => connection,
        }
    }

    pub(crate) fn keep(self) {
        if let Self::Reserved(connection, mut slot) = self {
            *slot = Some(connection);
        }
    }
}
