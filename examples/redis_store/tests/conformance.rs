//! Against a real server, which `cargo xtask test` starts.

use callspec_testkit::conformance::check_store;
use redis_store::RedisStore;

#[tokio::test(flavor = "multi_thread")]
async fn the_redis_store_keeps_the_contract() -> callspec_core::Result<()> {
    let Some(url) = callspec_testkit::service("CALLSPEC_TEST_REDIS") else {
        return Ok(());
    };
    check_store(
        RedisStore::connect(&url).await?,
        RedisStore::connect(&url).await?,
    )
    .await;
    Ok(())
}
