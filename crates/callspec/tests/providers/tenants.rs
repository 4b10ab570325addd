//! Runs that bring their own engine, address or key.

use callspec::prelude::*;
use callspec::testkit::{MockProvider, ScriptedEngine, Step};

use crate::common::*;
use crate::{DIALECTS, on};

fn server() -> MockProvider {
    MockProvider::from_fn(|_| Step::text("ok"))
}

fn was_sent(server: &MockProvider, key: &str) -> bool {
    server
        .requests()
        .iter()
        .any(|request| format!("{:?}", request.headers).contains(key))
}

#[tokio::test]
async fn one_runner_serves_tenants_with_their_own_keys_and_addresses() -> Result<()> {
    for (provider, _) in DIALECTS {
        let [home, abroad] = [server(), server()];
        let runner = Runner::agent(&on(&home, provider).build()?);

        runner
            .run("a", "Hi")
            .run_config(RunConfig::new().api_key(home.url(), "key-of-a"))
            .await?;
        assert!(
            was_sent(&home, "key-of-a") && !was_sent(&home, "secret-key"),
            "{provider}"
        );

        let elsewhere = || RunConfig::new().base_url(abroad.url());
        refusal(
            runner.run("b", "Hi").run_config(elsewhere()).await,
            "RunConfig::api_key",
        );
        runner
            .run("b", "Hi")
            .run_config(elsewhere().api_key(abroad.url(), "key-of-b"))
            .await?;
        assert!(was_sent(&abroad, "key-of-b") && !was_sent(&abroad, "secret-key"));

        runner.run("c", "Hi").await?;
        assert!(was_sent(&home, "secret-key") && !was_sent(&home, "key-of-b"));
    }
    Ok(())
}

#[tokio::test]
async fn each_key_of_a_run_goes_only_to_its_own_host() -> Result<()> {
    let [first, second] = [server(), server()];
    let team = (
        on(&first, "anthropic").build()?,
        on(&second, "openai").build()?,
    );
    let runner = flow(&team, async |(first, second), message| {
        first.call(&message).await?;
        second.call(message).await
    });
    let one_key = RunConfig::new().api_key(second.url(), "key-of-second");
    refusal(
        runner.run("s", "Hi").run_config(one_key.clone()).await,
        "the run has no key",
    );
    assert!(first.requests().is_empty());

    let both = one_key.api_key(format!(" {} ", first.url().to_uppercase()), "key-of-first");
    runner.run("s", "Hi").run_config(both).await?;
    assert!(was_sent(&first, "key-of-first") && !was_sent(&first, "key-of-second"));
    assert!(was_sent(&second, "key-of-second") && !was_sent(&second, "key-of-first"));
    Ok(())
}

#[tokio::test]
async fn an_agent_that_takes_its_key_from_the_run_has_no_other() -> Result<()> {
    let home = server();
    let clerk = agent("Clerk")
        .model("gpt-5.2")
        .base_url(home.url())
        .api_key_from_run()
        .build()?;
    refusal(clerk.call("Hi").await, "takes its key from the run");
    assert!(home.requests().is_empty());

    let engine = ScriptedEngine::new([Step::text("mine")]);
    assert_eq!(
        clerk
            .call("Hi")
            .run_config(RunConfig::new().engine(engine))
            .await?,
        "mine"
    );
    clerk
        .call("Hi")
        .run_config(RunConfig::new().api_key(home.url(), "key-of-a"))
        .await?;
    assert!(was_sent(&home, "key-of-a"));
    Ok(())
}

#[test]
fn a_key_stays_with_the_host_that_it_was_given_for() -> Result<()> {
    if !in_environment(&[("ANTHROPIC_API_KEY", "the-environments")]) {
        return Ok(());
    }
    let builder = agent("A").model("gpt-5.2").api_key("key-for-openai");
    let clerk = builder.clone().build()?;
    for derived in [
        builder.model("claude-haiku-4-5"),
        clerk.to_builder().model("claude-haiku-4-5"),
        clerk.to_builder().provider("anthropic"),
        clerk.to_builder().base_url("https://llm.example.com/v1"),
    ] {
        refusal(derived.clone().build(), "is for api.openai.com");
        derived.api_key("another").build()?;
    }
    clerk
        .to_builder()
        .model("gpt-5-mini")
        .provider("openai-chat")
        .build()?;
    agent("A")
        .api_key("k")
        .model("house-1")
        .base_url("https://llm.example.com/v1")
        .build()?;

    // The layer ends the call before any request.
    let guarded = clerk
        .to_builder()
        .before_model(async |_, _| Err(Error::other("it got through")));
    let call = guarded
        .build()?
        .call("Hi")
        .run_config(RunConfig::new().model("claude-haiku-4-5"));
    refusal(call.clone().blocking(), "RunConfig::api_key");
    refusal(
        call.run_config(RunConfig::new().api_key("api.anthropic.com", "another"))
            .blocking(),
        "it got through",
    );
    Ok(())
}
