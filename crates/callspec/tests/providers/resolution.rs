use callspec::prelude::*;
use callspec::testkit::{MockProvider, Step};

use crate::common::*;
use crate::first_then_ok;

#[test]
fn a_models_name_finds_its_provider_and_a_missing_key_names_its_variable() {
    if !in_environment(&[("OPENAI_API_KEY", " \n")]) {
        return;
    }
    for (model, variable) in [
        ("gpt-5.2", "OPENAI_API_KEY"),
        ("o4-mini", "OPENAI_API_KEY"),
        (" Claude-Sonnet-4-5\n", "ANTHROPIC_API_KEY"),
        (
            "",
            "gemini-3.5-flash-lite needs a key for gemini: set GOOGLE_API_KEY or GEMINI_API_KEY",
        ),
        ("grok-4", "XAI_API_KEY"),
        ("deepseek-chat", "DEEPSEEK_API_KEY"),
        ("mistral-large-latest", "MISTRAL_API_KEY"),
        ("groq/openai/gpt-oss-20b", "GROQ_API_KEY"),
        (
            "openrouter/anthropic/claude-sonnet-4.5",
            "OPENROUTER_API_KEY",
        ),
    ] {
        refusal(agent("A").model(model).build(), variable);
    }
    for local in ["ollama", "vllm", "llama.cpp"] {
        let agent = agent("A")
            .model(format!("{local}/org/model"))
            .build()
            .unwrap();
        assert_eq!(
            (agent.engine().provider(), agent.model()),
            (local, "org/model")
        );
    }
}

#[test]
fn anything_unknown_is_refused_with_the_choices() {
    refusal(
        agent("A").provider("antropic").build(),
        "one of openai, openai-chat, azure, anthropic",
    );
    for model in ["llama-3.3-70b", "mistral:7b", "gpt-oss-20b"] {
        refusal(agent("A").model(model).build(), "does not tell who serves");
    }
    for url in [
        "localhost:8080",
        "ftp://host",
        "http://user:hunter2@host",
        "http://host:port",
    ] {
        assert!(
            !refusal(agent("A").base_url(url).build(), "the base URL")
                .to_string()
                .contains("hunter2")
        );
    }
}

#[tokio::test]
async fn a_key_from_the_environment_goes_only_where_the_environment_says() -> Result<()> {
    // The port has to be known before the process starts.
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let url = format!(" http://127.0.0.1:{port}/v1/\r\n");
    if !in_environment(&[
        ("OPENAI_API_KEY", " \"from-environment\"\n"),
        ("OPENAI_BASE_URL", &url),
    ]) {
        return Ok(());
    }
    let configured = first_then_ok(Step::text("ok"));
    let other = first_then_ok(Step::text("ok"));
    crate::sockets::relay(
        std::env::var("OPENAI_BASE_URL")
            .unwrap()
            .split('/')
            .nth(2)
            .unwrap(),
        &configured,
    )
    .await;
    let key = |server: &MockProvider| {
        server
            .requests()
            .pop()
            .unwrap()
            .headers
            .remove("authorization")
    };

    agent("A").model("gpt-5.2").build()?.call("Hi").await?;
    assert_eq!(
        (key(&configured).unwrap(), &*configured.requests()[0].path),
        ("Bearer from-environment".into(), "/v1/responses")
    );
    for builder in [agent("A"), agent("A").provider("openai")] {
        builder
            .model("gpt-5.2")
            .base_url(other.url())
            .build()?
            .call("Hi")
            .await?;
        assert_eq!(key(&other), None);
    }
    agent("A")
        .model("m")
        .base_url(format!(" {}/\n", other.url()))
        .api_key("\u{feff}Bearer pasted\r\n")
        .build()?
        .call("Hi")
        .await?;
    assert_eq!(
        (key(&other).unwrap(), &*other.requests()[2].path),
        ("Bearer pasted".into(), "/v1/chat/completions")
    );
    Ok(())
}

#[tokio::test]
async fn an_engine_comes_before_a_provider_and_that_before_a_models_name() -> Result<()> {
    let server = first_then_ok(Step::text("ok"));
    let builder = agent("A")
        .model("gpt-5.2")
        .provider("Anthropic")
        .base_url(server.url());
    builder.clone().build()?.call("Hi").await?;
    assert_eq!(server.requests()[0].path, "/v1/messages");
    assert_eq!(builder.engine(echo().1).build()?.call("Hi").await?, "re Hi");
    Ok(())
}

#[test]
fn a_variable_that_is_not_utf8_does_not_count_as_unset() {
    let latin1 =
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"http://127.0.0.1:1\xa0");
    if in_environment(&[
        ("OPENAI_API_KEY", "key".as_ref()),
        ("OPENAI_BASE_URL", latin1),
    ]) {
        refusal(agent("A").model("gpt-5.2").build(), "the base URL");
    }
}
