//! Creating and upgrading the plane's tables.

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, SqlStr, query, raw_sql};

use super::Database;

const MIGRATIONS: [&str; 1] = [include_str!("../../migrations/1.sql")];
/// Not sqlx's default, since the database may be an application's own.
const MIGRATIONS_TABLE: &str = "callspec_mesh_schema";
/// Release 0.1 created version 1 of the schema, and noted that here.
const TABLE_OF_RELEASE_0_1: &str = "callspec_mesh_migrations";

impl Database {
    pub(super) async fn migrate(&self) -> Result<(), MigrateError> {
        // The migrator's own lock does nothing on SQLite, and outlives a failure on Postgres. One
        // transaction around it keeps other planes out on both.
        let mut db = self.begin().await?;
        if self.postgres_url.is_some() {
            raw_sql("SELECT 1 FROM pg_advisory_xact_lock(7161124099771426148)")
                .execute(&mut *db)
                .await?;
        }
        let migrator = migrator();
        if self.has_table(&mut db, TABLE_OF_RELEASE_0_1).await? {
            migrator.skip(&mut *db, Some(1)).await?;
        }
        migrator.run(&mut *db).await?;
        Ok(db.commit().await?)
    }

    async fn has_table(&self, db: &mut AnyConnection, name: &str) -> sqlx::Result<bool> {
        let lookup = match self.postgres_url {
            Some(_) => "SELECT 1 WHERE to_regclass($1) IS NOT NULL",
            None => "SELECT 1 FROM sqlite_schema WHERE name = $1",
        };
        let found = query(lookup).bind(name).fetch_optional(db).await?;
        Ok(found.is_some())
    }
}

fn migrator() -> Migrator {
    let migrations = MIGRATIONS.into_iter().zip(1..).map(|(sql, version)| {
        let sql = SqlStr::from_static(sql);
        Migration::new(version, "".into(), MigrationType::Simple, sql, false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.dangerous_set_table_name(MIGRATIONS_TABLE);
    migrator.set_locking(false);
    migrator
}
