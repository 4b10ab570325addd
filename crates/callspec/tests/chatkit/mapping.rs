use callspec::prelude::*;
use callspec::testkit::Step;

use crate::client::{Page, backend};
use crate::common::*;

/// Look something up.
#[tool]
async fn lookup(#[context] tenant: &String) -> String {
    callspec::chatkit::progress("Looking…");
    callspec::chatkit::effect("flash", json!(tenant));
    "private record".into()
}

#[tokio::test]
async fn phases_are_workflows_and_the_last_call_of_a_persisted_one_is_the_answer() -> Result<()> {
    let steps = [
        Step::call("lookup", "{}").reasoning("Hm"),
        Step::text("notes"),
        Step::text("hidden"),
    ];
    let (base, _) = scripted(
        steps
            .into_iter()
            .chain(["a draft", "the final answer"].map(Step::text)),
    );
    let runner = flow(
        &base.to_builder().tool(lookup).build()?,
        |agent, message| async move {
            phase("Research", phase("Deeper", agent.call(&message).stream())).await?;
            phase("Quiet", agent.call(&message).stream().silent()).await?;
            phase("Answer", async {
                agent
                    .call("1")
                    .stream()
                    .await
                    .and(agent.call("2").stream().await)
            })
            .persist()
            .await
        },
    );
    let mut page =
        Page::open(backend(&runner).prepare(|turn, _| turn.context("acme".to_owned()))).await;
    let expected = [
        "user: Hi",
        "Research[Deeper, Scripted, Thinking, lookup]",
        "Quiet[]",
        "Answer[Scripted, Scripted]",
    ];
    assert_eq!(
        page.say("Hi").await.lines(),
        [&expected[..], &["assistant: the final answer"]].concat()
    );

    let sent = json!(page.events).to_string();
    assert!(
        sent.contains(r#""delta":"draft""#)
            && sent.contains(r#""delta":"final ""#)
            && sent.contains(r#""type":"thought""#)
    );
    assert!(sent.contains("Looking…") && sent.contains(r#""data":{"value":"acme"}"#));
    assert!(!sent.contains("hidden") && !sent.contains("private record"));
    assert_eq!(page.events[0]["thread"]["title"], "Hi");
    Ok(())
}

#[tokio::test]
async fn the_flows_answer_comes_last_and_once() {
    let runner = flow(&echo().0, |agent, message| async move {
        let answer = phase("Answer", agent.call("x").stream()).persist().await?;
        match message.as_str() {
            "longer" => Ok(format!("{answer}, and more")),
            "wrapped" => Ok(format!("Well: {answer}")),
            _ => phase("Audit", agent.call("y")).await.and(Ok(answer)),
        }
    });
    let page = Page::open(backend(&runner)).await;
    assert_eq!(
        page.clone().say("longer").await.lines()[2..],
        ["assistant: re x, and more"]
    );
    assert_eq!(
        page.clone().say("wrapped").await.lines()[2..],
        ["assistant: Well: re x"]
    );
    assert_eq!(
        page.clone().say("audited").await.lines()[2..],
        ["Audit[Echo]", "assistant: re x"]
    );
}

#[tokio::test]
async fn an_agents_words_before_a_tool_stay_and_a_typed_answer_is_shown_as_json() -> Result<()> {
    let (agent, _) = scripted([
        Step::text("One moment.").and_call("absent", "{}"),
        Step::text("Done."),
    ]);
    let mut page = Page::open(backend(&Runner::agent(&agent))).await;
    assert_eq!(
        page.say("Hi").await.lines(),
        [
            "user: Hi",
            "assistant: One moment.",
            "[absent!]",
            "assistant: Done."
        ]
    );

    let typed = scripted([Step::text(r#"{"response":7}"#)])
        .0
        .to_builder()
        .output::<u8>()
        .build()?;
    let mut page = Page::open(backend(&Runner::agent(&typed))).await;
    assert_eq!(
        page.say("Hi").await.lines(),
        ["user: Hi", "assistant: ```json\n7\n```"]
    );
    Ok(())
}

#[tokio::test]
async fn a_long_task_is_sent_in_bytes_that_grow_only_with_its_length() {
    let (agent, _) = scripted([Step::text("word ".repeat(20_000))]);
    let runner = flow(&agent, async |agent, message| {
        phase("Notes", agent.call(message).stream()).await.map(drop)
    });
    let mut page = Page::open(backend(&runner)).await;
    assert!(json!(page.say("Hi").await.events).to_string().len() < 100_000 * 10);
}

#[tokio::test]
async fn citations_are_annotations_and_only_a_web_page_is_a_link() -> Result<()> {
    let cited = Step::text("Très bien.")
        .cite("https://example.org/", "Example")
        .cite("javascript:alert(1)", "Trap");
    let runner = flow(&scripted([cited]).0, |agent, message| async move {
        let answer = agent.call(message).stream().await?;
        // The answer then has to move behind it.
        callspec::chatkit::widget(json!({ "type": "Card", "children": [] }));
        Ok(answer)
    });
    let mut page = Page::open(backend(&runner)).await;
    let annotation = |source| json!({ "type": "annotation", "source": source, "index": 10 });
    let expected = json!([
        annotation(json!({ "type": "url", "title": "Example", "url": "https://example.org/" })),
        annotation(json!({ "type": "file", "title": "Trap", "filename": "Trap" })),
    ]);
    page.say("Hi").await;
    assert_eq!(page.items[2]["content"][0]["annotations"], expected);
    page.reload().await;
    assert_eq!(page.items[2]["content"][0]["annotations"], expected);
    Ok(())
}
