//! Throwaway databases.

use std::sync::Arc;

use callspec::prelude::*;
use callspec::store::{IntoStore, PgPool, Uuid};
use sqlx::postgres::PgConnectOptions;
use tokio::net::{TcpListener, TcpStream};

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

/// A store whose connections each go through `relay`, which gets the client's and the server's end.
pub(crate) async fn relayed_store<F: Future<Output = ()> + Send + 'static>(
    url: &str,
    relay: impl Fn(TcpStream, TcpStream) -> F + Send + 'static,
) -> Result<PostgresStore> {
    let options: PgConnectOptions = url.parse().unwrap();
    let server = (options.get_host().to_owned(), options.get_port());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let options = options
        .host("127.0.0.1")
        .port(listener.local_addr()?.port());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(server.clone()).await.unwrap();
            tokio::spawn(relay(client, server));
        }
    });
    PostgresStore::from_pool(PgPool::connect_with(options).await.unwrap()).await
}
