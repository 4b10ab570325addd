//! A commit must have reached the disk, which killing a process cannot show.

use callspec::prelude::*;
use callspec::store::PgPool;

use crate::common::*;
use crate::fresh_database;

/// From now on, every thread's attempt to sync a file fails.
#[cfg(target_os = "linux")]
fn break_syncing() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let calls = [libc::SYS_fsync, libc::SYS_fdatasync].map(|call| (call, Vec::new()));
    let failure = SeccompAction::Errno(libc::EIO.cast_unsigned());
    let processor = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(calls.into(), SeccompAction::Allow, failure, processor);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    seccompiler::apply_filter_all_threads(&program).unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn without_a_sync_sqlite_commits_no_turn_and_starts_no_effect() -> Result<()> {
    if !in_environment::<str>(&[]) {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let store = SqliteStore::open(folder.path().join("chat.db")).await?;
    let (answers, payments) = (Log::new(), Log::new());
    let state = (echo().0, answers.clone(), payments.clone());
    let runner = flow(&state, async |(clerk, answers, payments), message| {
        if message == "Pay" {
            step("pay", async {
                payments.push(());
                Ok(())
            })
            .await?;
        }
        answers.push(clerk.call(message).await?);
        Ok(())
    });
    // A write is tried again for twice this long.
    let runner = runner.store(store).lease_ttl(SECOND * 5);
    runner.run("s", "Hi").await?;

    break_syncing();
    refusal(runner.run("s", "Again").await, "I/O");
    assert_eq!(answers.all(), ["re Hi", "re Again"]);
    refusal(runner.run("t", "Pay").await, "I/O");
    assert!(payments.all().is_empty());
    Ok(())
}

#[tokio::test]
async fn postgres_is_asked_to_sync_every_write_though_not_a_lease() -> Result<()> {
    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let pool = sqlx::pool::PoolOptions::new().max_connections(1);
    let pool: PgPool = pool.connect(&url).await.unwrap();
    let store = PostgresStore::from_pool(pool.clone()).await?;
    let witness = "CREATE TABLE settings (value text);
        CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO settings VALUES (current_setting('synchronous_commit')); RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER witness AFTER INSERT OR UPDATE ON callspec_sessions
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION witness()";
    sqlx::raw_sql(witness).execute(&pool).await.unwrap();

    let runner = flow(&echo().0, async |clerk, message| {
        step("pay", async { Ok(()) }).await?;
        clerk.call(message).await
    });
    runner.store(store).run("s", "Pay").await?;
    let settings = sqlx::query_scalar::<_, String>("SELECT value FROM settings");
    assert_eq!(settings.fetch_all(&pool).await.unwrap(), ["on"; 3]);
    Ok(())
}
