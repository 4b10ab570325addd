//! Throwaway Postgres databases.

use callspec::store::{PgPool, Uuid};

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
