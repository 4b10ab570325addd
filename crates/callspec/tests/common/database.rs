//! Throwaway databases.

use std::sync::Arc;

use callspec::prelude::*;
use callspec::store::{IntoStore, PgPool, Uuid};

/// The URL of a new, empty database on the server that `variable` names.
pub(crate) async fn fresh_database(variable: &str) -> Option<String> {
    let admin = callspec::testkit::service("DATABASE_URL")?;
    let url = callspec::testkit::service(variable)?;
    let name = format!("callspec_test_{}", Uuid::new_v4().simple());
    let create = sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"));
    sqlx::raw_sql(create)
        .execute(&PgPool::connect(&admin).await.unwrap())
        .await
        .unwrap();
    Some(format!(
        "{url}{}dbname={name}",
        if url.contains('?') { '&' } else { '?' }
    ))
}

/// A new store of each kind. The SQLite file is in `folder`.
pub(crate) async fn every_store(folder: &tempfile::TempDir) -> Result<Vec<Arc<dyn SessionStore>>> {
    let sqlite = SqliteStore::open(folder.path().join("chat.db")).await?;
    let mut stores = vec![MemoryStore::new().into_store(), sqlite.into_store()];
    if let Some(url) = fresh_database("DATABASE_URL").await {
        stores.push(PostgresStore::connect(&url).await?.into_store());
    }
    Ok(stores)
}
