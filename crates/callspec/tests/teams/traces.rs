use std::io::Read;

use callspec::Tracing;
use callspec::prelude::*;
use callspec::testkit::Step;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::common::*;
use crate::{cast, logging};

#[tokio::test]
async fn spans_nest_under_genai_names_and_hold_text_only_if_asked() -> Result<()> {
    // Other tests' threads would race this one for tracing's cache of which spans are wanted.
    if !in_environment::<str>(&[]) {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(file.reopen().unwrap())
        .init();
    let mut traced = async |level| {
        let (agent, _) = cast([
            Step::call("work", r#"{"private":1}"#),
            Step::fail("private trouble"),
        ]);
        let agent = agent("A")
            .model("m")
            .tool(logging("work", &Log::new()))
            .build()
            .unwrap();
        let runner = flow(&agent, |agent, message| phase("P", agent.call(message)));
        runner
            .run("s", "private question")
            .run_config(RunConfig::new().tracing(level))
            .await
            .unwrap_err();
        let mut text = String::new();
        file.read_to_string(&mut text).map(|_| text).unwrap()
    };

    let plain = traced(Tracing::On).await;
    let tool = plain
        .lines()
        .find(|line| line.contains("gen_ai.tool.name=\"work\""))
        .unwrap();
    assert!(
        ["turn{", ":phase{", ":invoke_agent{", ":execute_tool{"]
            .map(|span| tool.find(span).unwrap())
            .is_sorted()
    );
    assert!(
        plain.contains("gen_ai.usage.input_tokens=10") && plain.contains("error.type=\"provider\""),
        "{plain}"
    );
    assert!(
        !plain.contains("private") && !plain.contains("Secret"),
        "{plain}"
    );
    assert!(
        traced(Tracing::WithContent)
            .await
            .contains("private question")
    );
    assert_eq!(traced(Tracing::Off).await, "");
    Ok(())
}
