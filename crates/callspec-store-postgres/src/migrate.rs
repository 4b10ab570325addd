//! Not sqlx's migrator: its session-level lock and named statements do not survive PgBouncer.

use callspec_core::Result;
use callspec_core::error::StoreError;
use sqlx::{AssertSqlSafe, PgPool, Row, raw_sql};

const MIGRATIONS: [&str; 2] = [
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
];

pub(crate) async fn migrate(pool: &PgPool) -> sqlx::Result<Result<()>> {
    let mut db = pool.begin_with(crate::store::BEGIN).await?;
    raw_sql("SELECT pg_advisory_xact_lock(7161124099771426147)")
        .execute(&mut *db)
        .await?;
    // Asked first, since even CREATE IF NOT EXISTS needs a right that a role for daily use may
    // lack.
    let is_new: bool = raw_sql("SELECT to_regclass('callspec_migrations') IS NULL")
        .fetch_one(&mut *db)
        .await?
        .try_get(0)?;
    if is_new {
        raw_sql("CREATE TABLE callspec_migrations (version integer PRIMARY KEY)")
            .execute(&mut *db)
            .await?;
    }
    let found: i32 = raw_sql("SELECT coalesce(max(version), 0) FROM callspec_migrations")
        .fetch_one(&mut *db)
        .await?
        .try_get(0)?;
    let Some(pending) = usize::try_from(found)
        .ok()
        .and_then(|found| MIGRATIONS.get(found..))
    else {
        let known = MIGRATIONS.len();
        let why = format!(
            "the database has schema version {found}, \
             and this callspec knows up to {known}: upgrade callspec"
        );
        return Ok(Err(StoreError::permanent(why)));
    };
    for (migration, version) in pending.iter().zip(found + 1..) {
        let step = format!("{migration}; INSERT INTO callspec_migrations VALUES ({version})");
        raw_sql(AssertSqlSafe(step)).execute(&mut *db).await?;
    }
    db.commit().await.map(Ok)
}
