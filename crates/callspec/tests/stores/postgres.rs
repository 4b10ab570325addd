use std::sync::Arc;

use callspec::prelude::*;
use callspec::store::{List, PgPool};
use futures_util::future::try_join_all;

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
