//! What released versions have stored must keep opening. Fixtures are added to, and never changed.

use callspec::prelude::*;
use callspec::store::{Change, HISTORY, IntoStore, PgPool, Write};

use crate::common::*;
use crate::fresh_database;

const EXPORT: &str = include_str!("fixtures/export-1.json");

/// Checks that the fixtures' session is whole, and that it can go on.
async fn check_fixture(store: impl IntoStore) -> Result<()> {
    let (base, engine) = echo();
    let team = base
        .to_builder()
        .handoff(&base.to_builder().name("Billing").build()?)
        .build()?;
    let runner = Runner::agent(&team).store(store);
    let exported = runner.session_store().unwrap().export("s").await?.unwrap();
    assert_eq!(exported, EXPORT.trim_end());

    assert_eq!(
        runner.run("s", "More").owner("ana").await?.agent.as_deref(),
        Some("Billing")
    );
    let expected = [
        "user: Größe\0?",
        "media: image/png",
        "call: transfer_to_billing({})",
        "result: Transferred to Billing, who now answers.",
        "assistant: 42",
        "user: More",
    ];
    assert_eq!(last_sent(&engine), expected);
    assert_eq!(
        engine.sent()[0].history.iter().nth(1).unwrap().reasoning(),
        "Hm"
    );
    Ok(())
}

#[tokio::test]
async fn an_export_of_format_1_opens_however_it_was_saved() -> Result<()> {
    let store = MemoryStore::new();
    assert_eq!(
        store
            .import(&format!("\u{feff}{}", EXPORT.replace('\n', "\r\n")))
            .await?,
        "s"
    );
    assert!(matches!(store.import(EXPORT).await, Err(Error::Conflict)));
    check_fixture(store).await
}

#[tokio::test]
async fn an_sqlite_file_of_schema_1_opens_and_moves_to_postgres() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, include_bytes!("fixtures/schema-1.sqlite")).unwrap();
    let sqlite = SqliteStore::open(&file).await?;
    let exported = sqlite.export("s").await?.unwrap();
    check_fixture(sqlite).await?;

    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let postgres = PostgresStore::connect(&url).await?;
    postgres.import(&exported).await?;
    check_fixture(postgres).await
}

#[tokio::test]
async fn a_postgres_database_of_schema_1_opens() -> Result<()> {
    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let restore = sqlx::raw_sql(include_str!("fixtures/schema-1.postgres.sql"));
    restore
        .execute(&PgPool::connect(&url).await.unwrap())
        .await
        .unwrap();
    check_fixture(PostgresStore::connect(&url).await?).await
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name_and_a_damaged_export_leaves_nothing() -> Result<()> {
    if !under_caps() {
        return Ok(());
    }
    let store = MemoryStore::new();
    refusal(
        store
            .import(r#"{"format":1,"id":"m","metadata":"[]","logs":{}}"#)
            .await,
        "metadata is not a JSON object",
    );
    refusal(store.import(r#"{"format":7}"#).await, "format version 7");
    for damaged in [
        &EXPORT[..EXPORT.len() / 2],
        &"[".repeat(100_000),
        &EXPORT.replace("items", "things"),
    ] {
        refusal(
            store.import(damaged).await,
            "not a session that can be imported",
        );
    }
    assert_eq!(store.session("s").await?, None);

    store
        .write(&Write::new(
            "s",
            vec![Change::put(HISTORY, "k", r#"{"format":7,"items":{}}"#)],
        ))
        .await?;
    refusal(
        Runner::agent(&echo().0).store(store).run("s", "Hi").await,
        "format version 7",
    );
    Ok(())
}
