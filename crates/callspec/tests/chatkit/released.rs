//! Databases that release 0.1 has written: a thread with one finished turn, and one that waits for an
//! approval.

use callspec::prelude::*;
use callspec::store::{IntoStore, PgPool};

use crate::client::{Page, backend};
use crate::common::database::fresh_database;
use crate::pausing::{answers, clerk};

async fn check_paused_thread(store: impl IntoStore) {
    let runner = clerk().store(store);
    let mut page = Page::open(backend(&runner)).await;
    let (_, threads) = page.call("threads.list", json!({})).await;
    page.thread = threads["data"][0]["id"].clone();
    assert_eq!(
        page.reload().await.lines(),
        [
            "user: Hi",
            "assistant: Fine.",
            "user: pay",
            "assistant: I will pay.",
            "structured_input pending"
        ]
    );
    let approval = answers(&page, json!({ "answer": { "values": ["Approve"] } }));
    page.stream("threads.add_structured_input", approval).await;
    assert_eq!(page.lines().last().unwrap(), "assistant: Paid.");
    assert_eq!(
        page.remembered(&runner).await,
        [
            "user: Hi",
            "assistant: Fine.",
            "user: pay",
            "assistant: I will pay.",
            "call: pay({})",
            "result: Paid.",
            "assistant: Paid."
        ]
    );
}

#[tokio::test]
async fn a_paused_thread_in_an_sqlite_file_of_0_1_goes_on() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, include_bytes!("paused-1.sqlite"))?;
    check_paused_thread(SqliteStore::open(&file).await?).await;
    Ok(())
}

#[tokio::test]
async fn so_does_one_in_a_postgres_database_of_0_1() -> Result<()> {
    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let restore = sqlx::raw_sql(include_str!("paused-1.postgres.sql"));
    restore
        .execute(&PgPool::connect(&url).await.unwrap())
        .await
        .unwrap();
    check_paused_thread(PostgresStore::connect(&url).await?).await;
    Ok(())
}
