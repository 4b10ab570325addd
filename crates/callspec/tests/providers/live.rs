//! Against a real llama.cpp server, which `cargo xtask test` starts.

use callspec::prelude::*;
use callspec::testkit::service;

use crate::common::*;

/// Get the current weather in a city.
#[tool]
async fn get_weather(city: String) -> String {
    format!("foggy and 17 degrees Celsius in {city}")
}

#[tokio::test]
async fn a_streamed_tool_loop_runs_through_all_three_endpoints() -> Result<()> {
    let Some(url) = service("CALLSPEC_TEST_MODEL") else {
        return Ok(());
    };
    for provider in ["llama.cpp", "openai", "anthropic"] {
        let builder = agent("A")
            .instructions("You are a helpful assistant.")
            .provider(provider)
            .model("local");
        let runner = Runner::agent(&builder.base_url(&url).tool(get_weather).build()?);
        let events = Log::new();
        let reply = runner
            .run("s", "What is the weather in Paris?")
            .stream()
            .on_event(events.handler())
            .await?;
        assert!(
            reply.usage.tool_calls == 1 && reply.output.contains("17"),
            "{provider}: {reply:?}"
        );
        assert!(
            reply.usage.output_tokens > 0 && events.text().ends_with(&reply.output),
            "{provider}"
        );
        assert!(
            events
                .kinds()
                .iter()
                .filter(|kind| *kind == "text_delta")
                .count()
                > 3,
            "{provider}"
        );
    }
    Ok(())
}
