use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};

use crate::common::*;

fn constant(name: &str, description: &str) -> FunctionTool {
    #[data]
    struct Nothing {}
    FunctionTool::new(name, description, |Nothing {}| async { Ok("done") })
}

#[test]
fn a_blank_name_or_an_illegal_tool_name_is_refused() {
    let engine = ScriptedEngine::new([]);
    refusal(agent(" \t\u{3000}").engine(engine.clone()).build(), "blank");
    refusal(
        agent("A")
            .engine(engine.clone())
            .tool(constant("two words", ""))
            .build(),
        "two words",
    );
    let forced = ModelSettings::new().tool_choice(ToolChoice::Tool("absent".into()));
    refusal(agent("A").engine(engine).settings(forced).build(), "absent");
}

#[test]
fn a_repeated_tool_replaces_the_earlier_and_deriving_leaves_the_original() {
    let base = echo()
        .0
        .to_builder()
        .tool(constant("a", "old"))
        .tool(constant("b", ""))
        .build()
        .unwrap();
    let derived = base
        .to_builder()
        .tool(constant("a", "new"))
        .tool(constant("c", ""))
        .build()
        .unwrap();
    let listed = |agent: &Agent| {
        Vec::from_iter(
            agent
                .tools()
                .iter()
                .map(|t| format!("{}{}", t.name, t.description)),
        )
    };
    assert_eq!(listed(&base), ["aold", "b"]);
    assert_eq!(listed(&derived), ["anew", "b", "c"]);
}

#[tokio::test]
async fn dynamic_instructions_see_the_context_and_are_made_once_for_a_call() -> Result<()> {
    let (base, engine) = scripted([Step::call("a", "{}"), Step::text("ok")]);
    let made = Log::new();
    let log = made.clone();
    let agent = base
        .to_builder()
        .tool(constant("a", ""))
        .instructions_async(move |scope| {
            log.push(());
            async move {
                Ok(format!(
                    "Serve {}.",
                    scope.context::<&str>().unwrap_or(&"nobody")
                ))
            }
        });
    let agent = agent.build()?;
    agent.call("Hi").context("Ana").await?;
    assert_eq!(
        Vec::from_iter(engine.sent().into_iter().map(|sent| sent.instructions)),
        ["Serve Ana."; 2]
    );
    assert_eq!(made.all().len(), 1);
    assert_eq!(agent.instructions().await?, "Serve nobody.");
    Ok(())
}

#[data]
#[derive(Debug, PartialEq)]
struct Verdict {
    score: u8,
}

#[tokio::test]
async fn a_typed_answer_is_corrected_twice_at_most_and_the_mistakes_are_not_stored() -> Result<()> {
    let (base, engine) =
        scripted([r#"{"score":"high"}"#, "```json\n{\"score\":9}\n```"].map(Step::text));
    let runner = Runner::agent(&base.to_builder().output::<Verdict>().build()?);
    assert_eq!(
        runner.run("s", "Rate it").await?.output,
        Verdict { score: 9 }
    );
    assert!(engine.sent()[1].prompt().contains("expected u8"));
    assert_eq!(stored(&runner).await.len(), 2);

    let (base, engine) = scripted(["no"; 9].map(Step::text));
    let error = base
        .to_builder()
        .output::<Verdict>()
        .build()?
        .call("Rate it")
        .await
        .unwrap_err();
    assert!(matches!(&error, Error::InvalidOutput(partial) if partial.text == "no"));
    assert_eq!(engine.sent().len(), 3);
    Ok(())
}
