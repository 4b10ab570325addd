use callspec::prelude::*;
use callspec::testkit::Step;
use callspec::tool::Tool;

use crate::common::*;

/// Find books.
///
/// Searches titles only.
#[tool]
async fn search(
    /// Words of the title.
    query: &str,
    author: Option<String>,
    #[arg(name = "max", description = "How many.", default = 3)] limit: u32,
) -> String {
    format!("{query} {author:?} {limit}")
}

/// Not what the model is told.
#[tool(name = "who", description = "Say who is asking.")]
fn whoami(scope: &Scope, #[context] tenant: &String) -> Result<String> {
    scope.set_metadata("asked", true)?;
    Ok(format!(
        "{tenant} {:?} {}",
        Scope::current().session_id(),
        scope.metadata()["plan"]
    ))
}

/// Wait, and say how long.
#[tool]
async fn wait(ms: u64) -> u64 {
    tokio::time::sleep(millis(ms)).await;
    ms
}

/// Fail in some way.
#[tool]
async fn break_down(how: String) -> Result<(), ToolError> {
    match how.as_str() {
        "politely" => Err(ToolError::for_model("Out of stock.")),
        "badly" => Err(std::io::Error::other("password=hunter2").into()),
        _ => panic!("password=hunter2"),
    }
}

fn equipped(steps: impl IntoIterator<Item = Step>) -> (Runner, callspec::testkit::ScriptedEngine) {
    let (base, engine) = scripted(steps);
    let agent = base
        .to_builder()
        .tools([search(), whoami(), wait(), break_down()])
        .build()
        .unwrap();
    (Runner::agent(&agent), engine)
}

async fn results(runner: &Runner) -> Vec<String> {
    stored(runner)
        .await
        .iter()
        .filter_map(|line| Some(line.strip_prefix("result: ")?.to_owned()))
        .collect()
}

#[test]
fn the_definition_comes_from_the_signature_and_doc_comments() {
    let definition = search().definition();
    let schema = definition.parameters.json();
    assert_eq!(
        (&*definition.name, &*definition.description),
        ("search", "Find books.\n\nSearches titles only.")
    );
    assert_eq!(schema["required"], json!(["query"]));
    assert_eq!(
        schema["properties"]["query"],
        json!({ "type": "string", "description": "Words of the title." })
    );
    assert_eq!(schema["properties"]["max"]["description"], "How many.");

    let definition = whoami().definition();
    assert_eq!(
        (&*definition.name, &*definition.description),
        ("who", "Say who is asking.")
    );
    assert_eq!(definition.parameters.json()["properties"], json!({}));
}

#[tokio::test]
async fn tools_get_defaults_context_and_metadata_also_on_a_blocking_thread() -> Result<()> {
    let calls = Step::call("search", r#"{"query":"Dune","max":null}"#).and_call("who", "");
    let (runner, _) = equipped([calls, Step::text("ok")]);
    runner
        .run("s", "Hi")
        .context("acme".to_owned())
        .metadata("plan", "pro")
        .await?;
    assert_eq!(
        results(&runner).await,
        ["Dune None 3", r#"acme Some("s") "pro""#]
    );
    let session = runner.session_store().unwrap().session("s").await?.unwrap();
    assert_eq!(
        session.metadata,
        r#"{"$effects":0,"asked":true,"plan":"pro"}"#
    );

    refusal(
        equipped([Step::call("who", "{}")]).0.run("s", "Hi").await,
        "`.context(..)`",
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_tools_of_a_reply_run_together_and_results_keep_call_order() -> Result<()> {
    let calls = Step::call("wait", r#"{"ms":300}"#)
        .and_call("wait", r#"{"ms":100}"#)
        .and_call("wait", r#"{"ms":200}"#);
    let ((runner, _), started) = (
        equipped([calls, Step::text("ok")]),
        tokio::time::Instant::now(),
    );
    assert_eq!(runner.run("s", "Hi").await?.usage.tool_calls, 3);
    assert_eq!(started.elapsed(), millis(300));
    assert_eq!(results(&runner).await, ["300", "100", "200"]);
    Ok(())
}

#[tokio::test]
async fn the_model_hears_of_its_own_mistakes() -> Result<()> {
    let deep = format!(r#"{{"ms":{}}}"#, "[".repeat(100_000));
    let calls = Step::call("wait", r#"{"ms":"soon"}"#)
        .and_call("wait", deep)
        .and_call("absent", "{}");
    let (runner, _) = equipped([
        calls.and_call("break_down", r#"{"how":"politely"}"#),
        Step::text("Sorry"),
    ]);
    runner.run("s", "Hi").await?;
    let told = results(&runner).await;
    assert!(
        told[0].contains("expected u64") && told[1].contains("invalid"),
        "{told:?}"
    );
    assert_eq!(
        told[2..],
        ["There is no tool named \"absent\".", "Out of stock."]
    );
    Ok(())
}

#[tokio::test]
async fn any_other_failure_rolls_back_and_never_reaches_the_model() {
    for how in ["badly", "by panic"] {
        let (runner, engine) = equipped([
            Step::call("break_down", json!({ "how": how })),
            Step::text("unreached"),
        ]);
        let error = refusal(runner.run("s", "Hi").await, "the tool `break_down` failed");
        assert_eq!(
            error.downcast_ref::<std::io::Error>().is_some(),
            how == "badly"
        );
        assert_eq!((engine.sent().len(), stored(&runner).await.len()), (1, 0));
    }
}

#[tokio::test]
async fn a_call_in_a_tool_is_isolated_but_counted() -> Result<()> {
    #[data]
    struct Question {
        text: String,
    }
    let (helper, helper_engine) = echo();
    let ask = FunctionTool::new("ask", "Ask.", move |Question { text }| {
        let call = helper.call(text);
        async { Ok(call.await?) }
    });
    let (base, _) = scripted([Step::call("ask", r#"{"text":"inner"}"#), Step::text("ok")]);
    let runner = Runner::agent(&base.to_builder().tool(ask).build()?);
    assert_eq!(runner.run("s", "Hi").await?.usage.requests, 3);
    assert_eq!(last_sent(&helper_engine), ["user: inner"]);
    assert_eq!(
        stored(&runner).await,
        [
            "user: Hi",
            r#"call: ask({"text":"inner"})"#,
            "result: re inner",
            "assistant: ok"
        ]
    );
    Ok(())
}
