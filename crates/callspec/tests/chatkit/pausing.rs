use callspec::chatkit::client_tool;
use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use serde_json::Value;

use crate::client::{Page, backend};

#[data]
struct Order {
    /// How many?
    count: u8,
    size: Size,
    gift: Option<bool>,
}

#[data]
enum Size {
    Small,
    Large,
}

/// Pay.
#[tool]
async fn pay() -> &'static str {
    "Paid."
}

pub(crate) fn clerk() -> Runner {
    let engine =
        ScriptedEngine::from_fn(|sent| match (sent.tool_result(), sent.prompt().as_str()) {
            (Some(result), _) => Step::text(result),
            (None, "pay") => Step::text("I will pay.").and_call("pay", "{}"),
            (None, "locate") => Step::call("locate", r#"{"count":1,"size":"Small"}"#),
            _ => Step::text("Fine."),
        });
    let clerk = agent("Clerk")
        .engine(engine)
        .tool(pay().needs_approval())
        .tool(client_tool::<Order>("locate", "Locate."));
    Runner::agent(&clerk.build().unwrap())
}

pub(crate) fn answers(page: &Page, answers: Value) -> Value {
    json!({ "item_id": page.items.last().unwrap()["id"], "input": { "answers": answers } })
}

#[tokio::test]
async fn an_approval_is_a_form_that_works_once() {
    let runner = clerk();
    for (choice, result) in [
        ("approve ", "Paid."),
        (
            "Not today",
            "The person did not allow this. They said: Not today",
        ),
    ] {
        let mut page = Page::open(backend(&runner)).await;
        assert_eq!(
            page.say("pay").await.lines(),
            [
                "user: pay",
                "assistant: I will pay.",
                "structured_input pending"
            ]
        );
        let submission = answers(&page, json!({ "answer": { "values": [choice] } }));
        page.stream("threads.add_structured_input", submission.clone())
            .await;
        let lines = page.lines();
        assert_eq!(
            lines[1..3],
            ["structured_input answered", "assistant: I will pay."]
        );
        assert_eq!(*lines.last().unwrap(), format!("assistant: {result}"));
        assert_eq!(
            page.call("threads.add_structured_input", submission)
                .await
                .0,
            409
        );
    }
}

#[tokio::test]
async fn a_new_message_keeps_what_the_paused_turn_said() {
    let runner = clerk();
    let mut page = Page::open(backend(&runner)).await;
    let submission = answers(
        page.say("pay").await,
        json!({ "answer": { "values": ["Approve"] } }),
    );
    assert_eq!(
        page.say("No").await.lines(),
        [
            "user: pay",
            "assistant: I will pay.",
            "structured_input skipped",
            "user: No",
            "assistant: Fine."
        ]
    );
    assert_eq!(
        page.call("threads.add_structured_input", submission)
            .await
            .0,
        409
    );
    assert_eq!(
        page.remembered(&runner).await,
        [
            "user: pay",
            "assistant: I will pay.",
            "call: pay({})",
            "result: Not run: the turn ended first.",
            "user: No",
            "assistant: Fine."
        ]
    );
}

#[tokio::test]
async fn a_client_tool_runs_in_the_page() {
    let mut page = Page::open(backend(&clerk())).await;
    assert_eq!(
        page.say("locate").await.items.last().unwrap()["arguments"],
        json!({ "count": 1, "size": "Small" })
    );
    page.stream(
        "threads.add_client_tool_output",
        json!({ "result": { "city": "Oslo" } }),
    )
    .await;
    assert_eq!(
        page.reload().await.lines()[2..],
        [
            "client_tool_call completed",
            "[locate]",
            r#"assistant: {"city":"Oslo"}"#
        ]
    );
    assert_eq!(
        page.call("threads.add_client_tool_output", json!({ "result": null }))
            .await
            .0,
        409
    );
}

#[tokio::test]
async fn a_typed_question_is_a_form_that_is_asked_again_if_the_answer_does_not_fit() {
    let runner =
        Runner::flow(async |_| Ok(serde_json::to_string(&ask::<Order>("Your order?").await?)?));
    let mut page = Page::open(backend(&runner)).await;
    let inputs = &page.say("Hi").await.items[1]["inputs"];
    assert_eq!(
        inputs[0],
        json!({ "type": "freeform", "id": "count", "question": "Your order?\nHow many?" })
    );
    assert_eq!(
        [
            &inputs[1]["options"][1]["value"],
            &inputs[2]["options"][0]["value"]
        ],
        ["Large", "Yes"]
    );
    for count in ["many", " 3 "] {
        let given = json!({ "count": { "values": [count] }, "size": { "values": ["large", "Small"] }, "gift": { "values": ["No"] } });
        page.stream("threads.add_structured_input", answers(&page, given))
            .await;
    }
    assert_eq!(
        page.lines()[3..],
        [r#"assistant: {"count":3,"size":"Large","gift":false}"#]
    );
}
