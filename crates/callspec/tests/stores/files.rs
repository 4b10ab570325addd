//! SQLite files that cannot be used.

use std::os::unix::fs::PermissionsExt;

use callspec::prelude::*;
use rustix::process::{Resource, Rlimit, Uid, geteuid, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::common::*;

#[tokio::test]
async fn a_file_that_is_no_database_is_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let letter = "Dear diary,\n".repeat(500);
    std::fs::write(&file, &letter).unwrap();
    refusal(SqliteStore::open(&file).await, "file is not a database");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), letter);
    refusal(SqliteStore::open(":memory:").await, "use MemoryStore");
}

#[tokio::test]
async fn a_read_only_file_is_refused_when_it_is_opened() -> Result<()> {
    if !in_environment::<str>(&[]) {
        return Ok(());
    }
    // Root may write to any file. The store's threads inherit the user of the thread that starts
    // them.
    if geteuid().is_root() {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("chat.db");
    drop(SqliteStore::open(&path).await?);
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o444)).unwrap();
    let before = std::fs::read(&path).unwrap();
    refusal(SqliteStore::open(&path).await, "readonly");
    assert_eq!(std::fs::read(&path).unwrap(), before);
    Ok(())
}

#[tokio::test]
async fn a_file_that_cannot_grow_fails_the_turn_and_keeps_the_earlier_ones() -> Result<()> {
    if !in_environment::<str>(&[]) {
        return Ok(());
    }
    let _ignored = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let runner =
        Runner::agent(&echo().0).store(SqliteStore::open(folder.path().join("chat.db")).await?);
    runner.run("s", "First").await?;

    setrlimit(
        Resource::Fsize,
        Rlimit {
            current: Some(1 << 20),
            maximum: None,
        },
    )
    .unwrap();
    assert!(matches!(
        refusal(runner.run("s", "x".repeat(2 << 20)).await, "chat.db"),
        Error::Store(_)
    ));
    setrlimit(
        Resource::Fsize,
        Rlimit {
            current: None,
            maximum: None,
        },
    )
    .unwrap();
    runner.run("s", "Second").await?;
    assert_eq!(
        stored(&runner).await,
        [
            "user: First",
            "assistant: re First",
            "user: Second",
            "assistant: re Second"
        ]
    );
    Ok(())
}

/// How often `word` stands in the files of `folder`.
fn occurrences(folder: &std::path::Path, word: &str) -> std::io::Result<usize> {
    let mut count = 0;
    for file in std::fs::read_dir(folder)? {
        let bytes = std::fs::read(file?.path())?;
        count += bytes
            .windows(word.len())
            .filter(|window| *window == word.as_bytes())
            .count();
    }
    Ok(count)
}

#[tokio::test]
async fn a_deleted_session_leaves_no_trace_where_its_rows_have_moved() -> Result<()> {
    delete_every_other_session(0).await
}

#[tokio::test]
async fn nor_does_it_in_a_file_that_is_too_large_to_rewrite_at_once() -> Result<()> {
    delete_every_other_session(65 << 20).await
}

/// In a file that has `other_bytes` of an application's own data.
async fn delete_every_other_session(other_bytes: i64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("chat.db");
    let store = SqliteStore::open(&path).await?;
    let url = format!("sqlite://{}", path.display());
    let app = sqlx::SqlitePool::connect(&url).await.unwrap();
    let fill = sqlx::query("CREATE TABLE photos AS SELECT zeroblob(?)").bind(other_bytes);
    fill.execute(&app).await.unwrap();
    app.close().await;
    let runner = Runner::agent(&echo().0).store(store.clone());
    for round in 0..8 {
        let turns = (0..40).map(|number| {
            let word = if number % 2 == 0 {
                "classified "
            } else {
                "harmless "
            };
            runner
                .run(number.to_string(), word.repeat(1 + number * round * 3))
                .id(round.to_string())
        });
        try_join_all(turns).await?;
    }
    let kept = stored_in(&runner, "39").await;
    assert!(occurrences(folder.path(), "classified")? > 0);
    for number in (0..40).step_by(2) {
        store.delete(&number.to_string()).await?;
    }
    eventually(|| occurrences(folder.path(), "classified").unwrap() == 0).await;
    assert_eq!(stored_in(&runner, "39").await, kept);
    Ok(())
}

#[tokio::test]
async fn a_rewrite_that_has_failed_is_tried_again() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("chat.db");
    let store = SqliteStore::open(&path).await?;
    let runner = Runner::agent(&echo().0).store(store.clone());
    runner.run("s", "classified").await?;
    let url = format!("sqlite://{}", path.display());
    let app = sqlx::SqlitePool::connect(&url).await.unwrap();
    let alter = async |sql| sqlx::raw_sql(sql).execute(&app).await.unwrap();
    let is_due = async || {
        let due = sqlx::query_scalar::<_, bool>("SELECT count(*) FROM callspec_scrubbing");
        due.fetch_one(&app).await.unwrap()
    };

    // Rows cannot be copied back into a table with a generated column.
    alter("ALTER TABLE callspec_leases ADD COLUMN obstacle INT AS (1)").await;
    store.delete("s").await?;
    runner.run("other", "Hi").await?;
    assert!(is_due().await);

    alter("ALTER TABLE callspec_leases DROP COLUMN obstacle").await;
    let retried = async {
        while is_due().await {
            tokio::time::sleep(millis(100)).await;
        }
    };
    tokio::time::timeout(SECOND * 60, retried).await.unwrap();
    Ok(())
}

#[tokio::test]
async fn what_schema_1_has_deleted_is_overwritten_when_its_file_is_upgraded() -> Result<()> {
    upgrade_after_deleting(0).await
}

#[tokio::test]
async fn so_it_is_in_a_large_file() -> Result<()> {
    upgrade_after_deleting(65 << 20).await
}

/// In a file that has `other_bytes` of an application's own data.
async fn upgrade_after_deleting(other_bytes: i64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("chat.db");
    std::fs::write(&path, include_bytes!("fixtures/schema-1.sqlite"))?;
    let old = sqlx::SqlitePool::connect(&format!("sqlite://{}", path.display()))
        .await
        .unwrap();
    let fill = sqlx::query("CREATE TABLE photos AS SELECT zeroblob(?)").bind(other_bytes);
    fill.execute(&old).await.unwrap();
    // One entry is in the table's first page when that becomes the root of others. The second fills
    // 11 MB of its own.
    let write_and_delete = "PRAGMA secure_delete = OFF;
        CREATE TEMP TABLE earlier AS SELECT * FROM callspec_entries;
        DELETE FROM callspec_entries;
        INSERT INTO callspec_entries (session, log, position, key, data) VALUES
            ('gone', 'history', 1, 'a', replace(hex(zeroblob(100)), '0', 'classified ')),
            ('gone', 'history', 2, 'b', replace(hex(zeroblob(500000)), '0', 'classified '));
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100)
        INSERT INTO callspec_entries (session, log, position, key, data)
            SELECT 'other', 'notes', n, n, hex(zeroblob(500)) FROM numbers;
        INSERT INTO callspec_entries SELECT * FROM earlier;
        DELETE FROM callspec_entries WHERE session = 'gone'";
    sqlx::raw_sql(write_and_delete).execute(&old).await.unwrap();
    old.close().await;
    assert!(occurrences(folder.path(), "classified")? > 900_000);

    let store = SqliteStore::open(&path).await?;
    eventually(|| occurrences(folder.path(), "classified").unwrap() == 0).await;
    let exported = store.export("s").await?.unwrap();
    assert_eq!(exported, include_str!("fixtures/export-1.json").trim_end());
    Ok(())
}

#[tokio::test]
async fn a_deletion_sets_off_the_applications_rules_only_for_its_own_session() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("app.db");
    let store = SqliteStore::open(&path).await?;
    let runner = Runner::agent(&echo().0).store(store.clone());
    for session in ["kept", "first", "second"] {
        runner.run(session, "Hi").await?;
    }
    let url = format!("sqlite://{}", path.display());
    let app = sqlx::SqlitePool::connect(&url).await.unwrap();
    let rules = "CREATE TABLE stars (session REFERENCES callspec_sessions ON DELETE CASCADE);
                 INSERT INTO stars VALUES ('first'), ('second'), ('kept');
                 CREATE TABLE gone (session);
                 CREATE TRIGGER note AFTER DELETE ON callspec_sessions
                 BEGIN INSERT INTO gone VALUES (old.id); END";
    sqlx::raw_sql(rules).execute(&app).await.unwrap();

    store.delete("first").await?;
    store.delete("second").await?;
    let rows = async |query: &'static str| -> Vec<(i64, String)> {
        sqlx::query_as(query).fetch_all(&app).await.unwrap()
    };
    let stars = rows("SELECT rowid, session FROM stars").await;
    assert_eq!(stars, [(3, "kept".into())]);
    let gone = rows("SELECT rowid, session FROM gone").await;
    assert_eq!(gone, [(1, "first".into()), (2, "second".into())]);
    Ok(())
}

#[tokio::test]
async fn a_corrupt_page_fails_only_the_session_that_is_on_it() -> Result<()> {
    const PAGE_BYTES: usize = 4096;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("chat.db");
    let open =
        async || Ok::<_, Error>(Runner::agent(&echo().0).store(SqliteStore::open(&path).await?));
    open()
        .await?
        .run("broken", "x".repeat(20 * PAGE_BYTES))
        .await?;

    // This page is in the middle of that turn, and starts with the number of the next.
    let mut bytes = std::fs::read(&path)?;
    let is_inside = |page: &&mut [u8]| page[4..].iter().all(|byte| *byte == b'x');
    bytes.chunks_mut(PAGE_BYTES).find(is_inside).unwrap()[..4].fill(0xff);
    std::fs::write(&path, bytes)?;

    let runner = open().await?;
    let broken = async {
        for _ in 0..200 {
            refusal(runner.run("broken", "Hi").await, "malformed");
        }
        Ok(())
    };
    let healthy = try_join_all((0..20).map(async |number| {
        for _ in 0..10 {
            runner.run(number.to_string(), "Hi").await?;
        }
        Ok(())
    }));
    try_join!(broken, healthy).map(drop)
}
