//! Not sqlx's migrator: its session-level lock and named statements do not survive PgBouncer.

use callspec_core::Result;
use callspec_core::error::StoreError;
use sqlx::{AssertSqlSafe, PgConnection, PgPool, Row, raw_sql};

const MIGRATIONS: [&str; 2] = [
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
];

pub(crate) async fn migrate(pool: &PgPool) -> sqlx::Result<Result<()>> {
    let mut db = pool.begin_with(crate::sql::BEGIN).await?;
    raw_sql("SELECT pg_advisory_xact_lock(7161124099771426147)")
        .execute(&mut *db)
        .await?;
    // Asked first, since even CREATE IF NOT EXISTS needs a right that a role for daily use may
    // lack.
    if is_new(&mut db).await? {
        raw_sql("CREATE TABLE callspec_migrations (version integer PRIMARY KEY)")
            .execute(&mut *db)
            .await?;
    }
    let found = match applied_migrations(&mut db).await? {
        Ok(found) => found,
        Err(too_new) => return Ok(Err(too_new)),
    };
    for (migration, version) in MIGRATIONS[found..].iter().zip(found + 1..) {
        let step = format!("{migration}; INSERT INTO callspec_migrations VALUES ({version})");
        raw_sql(AssertSqlSafe(step)).execute(&mut *db).await?;
    }
    db.commit().await.map(Ok)
}

/// Whether the tables are there, and can be read as they are.
pub(crate) async fn check(pool: &PgPool) -> sqlx::Result<Result<()>> {
    let mut db = pool.acquire().await?;
    if is_new(&mut db).await? {
        return Ok(Err(StoreError::permanent(
            "the database is no store of callspec's sessions",
        )));
    }
    Ok(applied_migrations(&mut db).await?.map(drop))
}

async fn is_new(db: &mut PgConnection) -> sqlx::Result<bool> {
    raw_sql("SELECT to_regclass('callspec_migrations') IS NULL")
        .fetch_one(db)
        .await?
        .try_get(0)
}

async fn applied_migrations(db: &mut PgConnection) -> sqlx::Result<Result<usize>> {
    let found: i32 = raw_sql("SELECT coalesce(max(version), 0) FROM callspec_migrations")
        .fetch_one(db)
        .await?
        .try_get(0)?;
    let known = MIGRATIONS.len();
    let applied = usize::try_from(found).ok().filter(|found| *found <= known);
    Ok(applied.ok_or_else(|| {
        StoreError::permanent(format!(
            "the database has schema version {found}, \
             and this callspec knows up to {known}: upgrade callspec"
        ))
    }))
}
