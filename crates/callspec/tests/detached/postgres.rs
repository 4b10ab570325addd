use std::sync::Arc;

use callspec::store::PgPool;
use futures_util::future::try_join_all;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::common::database::{fresh_database, relayed_store};
use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_watchers_in_another_process_share_its_pool() -> Result<()> {
    for variable in ["DATABASE_URL", "CALLSPEC_TEST_PGBOUNCER"] {
        let Some(url) = fresh_database(variable).await else {
            return Ok(());
        };
        let own = Runner::agent(&talker()).store(PostgresStore::connect(&url).await?);
        let other = own.clone().store(PostgresStore::connect(&url).await?);
        try_join_all((0..20).map(|number| own.run(number.to_string(), "150").detach())).await?;
        let watchers = (0..1000).map(|number| Seen::of(other.watch((number % 20).to_string())));
        for seen in try_join_all(watchers).await? {
            assert_eq!(seen.events().text(), words(150));
        }

        let running = own.run("s", "5000").detach().await?;
        other.steer("s", "Hm").await?;
        assert!(other.stop("s").await?);
        assert!(matches!(running.finish().await, Err(Error::Stopped)));

        let count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()";
        let options = url
            .parse::<PgConnectOptions>()
            .unwrap()
            .extra_float_digits(None);
        let pool = PgPool::connect_with(options).await.unwrap();
        let connections: i64 =
            sqlx::Row::get(&sqlx::raw_sql(count).fetch_one(&pool).await.unwrap(), 0);
        assert!(connections < 30, "{connections}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_application_that_hogs_the_pool_does_not_cost_a_turn_its_lease() -> Result<()> {
    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let pool = PgPoolOptions::new()
        .max_connections(2)
        .connect(&url)
        .await
        .unwrap();
    let own = Runner::agent(&talker()).lease_ttl(SECOND * 3);
    let other = own.clone().store(PostgresStore::connect(&url).await?);
    let own = own.store(PostgresStore::from_pool(pool.clone()).await?);
    for is_detached in [false, true] {
        let turn = own.run("s", "600").stream();
        let running = tokio::spawn(if is_detached { turn.watchable() } else { turn }.into_future());
        sleep(SECOND * 2).await;
        let hogged = try_join!(pool.acquire(), pool.acquire()).unwrap();
        sleep(SECOND * 5).await;
        assert!(matches!(other.run("s", "1").await, Err(Error::SessionBusy)));
        drop(hogged);
        assert_eq!(running.await.unwrap()?.output, words(600));
    }
    Ok(())
}

/// A store whose server passes no bytes while the switch is on.
async fn freezable(url: &str) -> Result<(PostgresStore, Arc<watch::Sender<bool>>)> {
    let (switch, is_frozen) = watch::channel(false);
    let store = relayed_store(url, move |client, server| {
        relay(client, server, is_frozen.clone())
    });
    Ok((store.await?, Arc::new(switch)))
}

async fn relay(mut client: TcpStream, mut server: TcpStream, mut is_frozen: watch::Receiver<bool>) {
    let mut copying = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
    while is_frozen.wait_for(|is_frozen| !is_frozen).await.is_ok() {
        tokio::select! {
            biased;
            _ = is_frozen.changed() => {}
            _ = &mut copying => return,
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_holds_while_postgres_is_frozen() -> Result<()> {
    let Some(url) = fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let (store, switch) = freezable(&url).await?;
    let runner = flow(&switch, async |switch, message| {
        switch.send_replace(true);
        match &*message {
            "effect" => step("pay", async { Ok(()) }).await,
            "hang" => std::future::pending().await,
            _ => Scope::current().set_metadata("done", true),
        }
    });
    let runner = runner.store(store).timeout(SECOND * 3);
    for case in ["open", "effect", "hang", "commit"] {
        switch.send_replace(case == "open");
        let began = Instant::now();
        let error = runner.run(case, case).await.unwrap_err();
        assert!(began.elapsed() < SECOND * 15, "{case}");
        match case {
            "commit" => assert!(matches!(error, Error::CommitUnknown(_)), "{error}"),
            _ => assert!(matches!(error, Error::Timeout(_)), "{case}: {error}"),
        }
    }
    Ok(())
}
