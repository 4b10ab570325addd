use callspec::prelude::*;
use callspec::store::{Expect, Write};
use callspec::testkit::conformance::{check_store, store_failures};

use crate::fresh_database;
use crate::tampered::Tampered;

#[tokio::test(flavor = "multi_thread")]
async fn memory() {
    let store = MemoryStore::new();
    check_store(store.clone(), store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("名前 with spaces?.db");
    let (first, second) = try_join!(SqliteStore::open(&path), SqliteStore::open(&path))?;
    check_store(first, second).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_directly_and_behind_pgbouncer() -> Result<()> {
    for variable in ["DATABASE_URL", "CALLSPEC_TEST_PGBOUNCER"] {
        let Some(url) = fresh_database(variable).await else {
            return Ok(());
        };
        check_store(
            PostgresStore::connect(&url).await?,
            PostgresStore::connect(&url).await?,
        )
        .await;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_suite_catches_broken_stores() {
    type Flaw = fn(&mut Write);
    let flaws: [(&str, Flaw); 4] = [
        ("no fencing", |write| {
            write.lease.take_if(|_| !write.release).map_or((), drop)
        }),
        ("half a commit", |write| {
            write.changes.truncate(write.changes.len().div_ceil(2))
        }),
        ("lost order", |write| write.changes.reverse()),
        ("no version check", |write| write.expect = Expect::Any),
    ];
    for (flaw, tamper) in flaws {
        let store = Tampered::new(move |store, mut write| {
            tamper(&mut write);
            async move { store.write(&write).await }
        });
        assert!(
            !store_failures(store.clone(), store).await.is_empty(),
            "{flaw} went unnoticed"
        );
    }
}
