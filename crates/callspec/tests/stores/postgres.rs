use std::sync::Arc;

use callspec::prelude::*;
use callspec::store::{
    Change, Expect, Lease, List, PgPool, SessionStore, SessionStoreExt, Uuid, Write,
};
use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use crate::common::*;
use crate::fresh_database;

#[tokio::test(flavor = "multi_thread")]
async fn many_migrate_at_once_and_a_thousand_turns_fly_on_a_pool_of_ten() -> Result<()> {
    for variable in ["DATABASE_URL", "CALLSPEC_TEST_PGBOUNCER"] {
        let Some(url) = fresh_database(variable).await else {
            return Ok(());
        };
        let store = try_join_all((0..6).map(|_| PostgresStore::connect(&url)))
            .await?
            .remove(0);
        let runner = flow(
            &(Arc::new(tokio::sync::Barrier::new(1000)), echo().0),
            |(all_open, agent), message| async move {
                all_open.wait().await;
                agent.call(message).await
            },
        );
        let runner = runner.store(store.clone());
        try_join_all((0..1000).map(|number| runner.run(number.to_string(), "Hi").into_future()))
            .await?;
        assert_eq!(store.list(&List::first(2000)).await?.len(), 1000);
    }
    Ok(())
}

#[tokio::test]
async fn it_shares_the_applications_pool_and_refuses_a_newer_schema() -> Result<()> {
    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let pool = PgPool::connect(&url).await.unwrap();
    sqlx::raw_sql("CREATE TABLE sessions (id int); CREATE TABLE _sqlx_migrations (version int)")
        .execute(&pool)
        .await
        .unwrap();
    Runner::agent(&echo().0)
        .store(PostgresStore::from_pool(pool.clone()).await?)
        .run("s", "Hi")
        .await?;
    sqlx::raw_sql("INSERT INTO callspec_migrations VALUES (99)")
        .execute(&pool)
        .await
        .unwrap();
    refusal(PostgresStore::from_pool(pool).await, "schema version 99");
    Ok(())
}

#[tokio::test]
async fn a_bad_url_or_a_dead_server_is_named_without_the_password() {
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    for (url, words) in [
        (format!("postgres://a:hunter2@{address}/db"), "refused"),
        ("pg://a:hunter2@h".into(), "must look like"),
    ] {
        assert!(
            !format!("{:?}", refusal(PostgresStore::connect(&url).await, words))
                .contains("hunter2")
        );
    }
}

#[test]
fn a_blocking_turn_does_not_wait_for_a_runtime_that_stands_still() -> Result<()> {
    let idle = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let Some(url) = idle.block_on(fresh_database("DATABASE_URL")) else {
        return Ok(());
    };
    // Long enough for its lease to be renewed.
    let slow = flow(&echo().0, async |clerk, message| {
        tokio::time::sleep(SECOND).await;
        clerk.call(message).await
    });
    let store = idle.block_on(PostgresStore::connect(&url))?;
    let runner = slow.store(store).lease_ttl(SECOND * 2);
    idle.block_on(runner.run("s", "One").into_future())?;
    runner.run("s", "Two").timeout(SECOND * 20).blocking()?;
    idle.block_on(runner.run("s", "Three").into_future())?;
    assert_eq!(idle.block_on(stored(&runner)).len(), 6);
    Ok(())
}

/// A store, and a pool of the test's own on the same database.
async fn store_and_pool() -> Option<(PostgresStore, PgPool)> {
    let url = fresh_database("DATABASE_URL").await?;
    let store = PostgresStore::connect(&url).await.unwrap();
    Some((store, PgPool::connect(&url).await.unwrap()))
}

/// Two entries that name their session.
fn write_to(session: &str) -> Write {
    let put = |key| Change::put("log", key, format!("{key} of {session}"));
    Write::new(session, vec![put("first"), put("second")])
}

async fn has_its_entries(store: &PostgresStore, session: &str) -> Result<bool> {
    let entry = store.find(session, "log", "second").await?;
    Ok(entry.is_some_and(|it| it.position == 2 && it.data == format!("second of {session}")))
}

#[tokio::test]
async fn writes_that_arrive_together_share_a_transaction_and_keep_their_own_outcomes() -> Result<()>
{
    let Some((store, pool)) = store_and_pool().await else {
        return Ok(());
    };
    let writes = [
        write_to("a"),
        Write {
            expect: Expect::Absent,
            ..write_to("a")
        },
        Write::new("empty", Vec::new()),
        Write {
            lease: Some(Uuid::nil()),
            ..write_to("unleased")
        },
        write_to("b"),
    ];
    let results = join_all(writes.iter().map(|write| store.write(write))).await;
    assert!(
        matches!(
            results[..],
            [
                Ok(_),
                Err(Error::Conflict),
                Ok(_),
                Err(Error::LeaseLost),
                Ok(_)
            ]
        ),
        "{results:?}"
    );
    assert!(has_its_entries(&store, "a").await? && has_its_entries(&store, "b").await?);
    assert!(store.logs("empty").await?.is_empty());
    let transactions = "SELECT count(DISTINCT xmin::text) FROM callspec_sessions";
    let transactions: i64 = sqlx::query_scalar(transactions)
        .fetch_one(&pool)
        .await
        .unwrap();
    assert_eq!(transactions, 1);
    Ok(())
}

#[tokio::test]
async fn a_write_that_postgres_refuses_fails_no_other() -> Result<()> {
    let at_once = "ALTER TABLE callspec_entries ADD CONSTRAINT not_b CHECK (session <> 'b')";
    let at_the_commit = "CREATE TABLE known (id bytea PRIMARY KEY);
        INSERT INTO known VALUES ('a'), ('c');
        ALTER TABLE callspec_entries ADD CONSTRAINT not_b
            FOREIGN KEY (session) REFERENCES known DEFERRABLE INITIALLY DEFERRED";
    for rule in [at_once, at_the_commit] {
        let Some((store, pool)) = store_and_pool().await else {
            return Ok(());
        };
        sqlx::raw_sql(rule).execute(&pool).await.unwrap();
        let [a, b, c] = ["a", "b", "c"].map(write_to);
        let (a, b, c) = tokio::join!(store.write(&a), store.write(&b), store.write(&c));
        assert_eq!([a?.writes, c?.writes], [1, 1]);
        refusal(b, "not_b");
        assert!(store.session("b").await?.is_none());
    }
    Ok(())
}

#[tokio::test]
async fn a_lease_that_is_dropped_during_its_commit_is_still_released() -> Result<()> {
    let Some((store, pool)) = store_and_pool().await else {
        return Ok(());
    };
    let slow_commit = "CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER nap AFTER INSERT ON callspec_leases
            DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nap()";
    sqlx::raw_sql(slow_commit).execute(&pool).await.unwrap();
    let [dropped, next] = [1, 2].map(|token| Lease {
        session: "s".into(),
        token: Uuid::from_u128(token),
        ttl: SECOND * 60,
    });
    assert!(timeout(millis(500), store.acquire(&dropped)).await.is_err());
    store.release(&dropped).await?;
    assert_eq!(store.acquire(&next).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_read_only_store_refuses_every_change_for_good() -> Result<()> {
    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    PostgresStore::connect(&url)
        .await?
        .write(&write_to("s"))
        .await?;
    let store = PostgresStore::connect_read_only(&url).await?;
    let lease = Lease {
        session: "s".into(),
        token: Uuid::nil(),
        ttl: SECOND,
    };
    for refused in [
        store.acquire(&lease).await.map(drop),
        store.renew(&lease).await,
        store.release(&lease).await,
        store.write(&write_to("s")).await.map(drop),
        store.delete("s").await.map(drop),
        store.prune(millis(0)).await.map(drop),
    ] {
        assert!(!refusal(refused, "read-only").is_retryable());
    }
    assert!(has_its_entries(&store, "s").await?);
    Ok(())
}

#[tokio::test]
async fn a_locked_session_holds_up_no_other_and_its_dropped_write_is_not_done() -> Result<()> {
    // The first is dropped while its group waits, the second after the others have gone on.
    for patience in [millis(100), SECOND * 2] {
        let Some((store, pool)) = store_and_pool().await else {
            return Ok(());
        };
        let mut holder = pool.begin().await.unwrap();
        let lock = "SELECT pg_advisory_xact_lock(callspec_lock_key('locked'))";
        sqlx::raw_sql(lock).execute(&mut *holder).await.unwrap();

        let [locked, free] = ["locked", "free"].map(write_to);
        let (locked, free) = tokio::join!(
            timeout(patience, store.write(&locked)),
            timeout(millis(1900), store.write(&free)),
        );
        assert!(locked.is_err());
        assert_eq!(free.expect("it has waited for the lock")?.writes, 1);

        holder.rollback().await.unwrap();
        assert_eq!(store.write(&write_to("locked")).await?.writes, 1);
    }
    Ok(())
}
