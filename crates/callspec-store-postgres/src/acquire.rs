//! Taking leases, with `callspec_acquire_all` of `migrations/2.sql`.

use callspec_core::store::{Lease, Session};
use callspec_core::{Error, Result};
use sqlx::postgres::PgRow;
use sqlx::{Row, query};

use crate::failure;
use crate::group::{Operation, column};
use crate::sql::{BEGIN_FOR_LEASE, Statement, seconds, session, session_columns};

impl Operation for Lease {
    type Output = Option<Session>;

    const BEGIN: &'static str = BEGIN_FOR_LEASE;

    const LANES: usize = 1;

    fn bytes(&self) -> usize {
        self.session.len()
    }

    fn statement(leases: &[&Self]) -> Statement<'static> {
        let sql = concat!(
            "SELECT ",
            session_columns!(),
            ", is_granted FROM ",
            "(SELECT is_granted, (leased).* FROM callspec_acquire_all($1, $2, $3)) AS rows"
        );
        query(sql)
            .bind(column(leases, |lease| lease.session.as_bytes()))
            .bind(column(leases, |lease| &lease.token.as_bytes()[..]))
            .bind(column(leases, |lease| seconds(lease.ttl)))
    }

    fn read(row: &PgRow) -> Result<Option<Session>> {
        if !row.try_get::<bool, _>("is_granted").map_err(failure)? {
            return Err(Error::SessionBusy);
        }
        let id: Option<&[u8]> = row.try_get("id").map_err(failure)?;
        id.map(|_| session(row)).transpose().map_err(failure)
    }
}
