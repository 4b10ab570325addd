//! What goes back to a provider of earlier replies, its own and others'.

use callspec::prelude::*;
use callspec::testkit::{MockResponse, Step};
use callspec::{Part, Role, ToolCall, ToolResult};
use serde_json::Value;

use crate::{DIALECTS, add, adding, first_then_ok, last_body, on};

/// The values of these fields, wherever they are.
fn fields(value: &Value, names: &[&str]) -> Vec<String> {
    match value {
        Value::Array(elements) => elements
            .iter()
            .flat_map(|element| fields(element, names))
            .collect(),
        Value::Object(map) => {
            let own = names
                .iter()
                .filter_map(|name| Some(map.get(*name)?.as_str()?.to_owned()));
            own.chain(map.values().flat_map(|inner| fields(inner, names)))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The request that `provider` is sent after a foreign tool round with these call ids.
async fn after_foreign_round(provider: &str, ids: &[&str]) -> Value {
    let calls = Vec::from_iter(ids.iter().map(|id| ToolCall::new(*id, "add", "{}")));
    let results = Item::new(
        Role::Tool,
        calls
            .iter()
            .map(|call| Part::ToolResult(ToolResult::new(call, "3")))
            .collect(),
    );
    let parts = [Part::text("")]
        .into_iter()
        .chain(calls.into_iter().map(Part::ToolCall));
    let history = [
        Item::user("Add"),
        Item::new(Role::Assistant, parts.collect()),
        results,
        Item::assistant("3"),
    ];
    let server = first_then_ok(Step::text("ok"));
    on(&server, provider)
        .tool(add)
        .build()
        .unwrap()
        .call("Go on")
        .history(history)
        .await
        .unwrap();
    last_body(&server)
}

#[tokio::test]
async fn foreign_call_ids_are_made_legal_and_stay_paired() {
    let long = "x".repeat(41);
    for (provider, longest) in [("openai-chat", 40), ("anthropic", 64), ("mistral", 9)] {
        let body =
            after_foreign_round(provider, &[&format!("{long}.1"), &format!("{long}.2")]).await;
        let ids = fields(&body, &["id", "tool_call_id", "tool_use_id"]);
        assert!(
            ids.iter()
                .all(|id| id.len() <= longest && id.chars().all(|c| c.is_ascii_alphanumeric())),
            "{ids:?}"
        );
        assert!(
            ids[..2] == ids[2..] && ids[0] != ids[1],
            "{provider}: {ids:?}"
        );
    }
}

#[tokio::test]
async fn gemini_gets_a_placeholder_signature_through_chat_completions_too() {
    let body = after_foreign_round("gemini-chat", &["a", "b"]).await;
    let calls = &body["messages"][1]["tool_calls"];
    assert_eq!(fields(&calls[0], &["thought_signature"]).len(), 1);
    assert!(calls[1].get("extra_content").is_none());
}

#[tokio::test]
async fn mistral_gets_no_user_message_right_after_a_tool_result() -> Result<()> {
    let call = ToolCall::new("a", "add", "{}");
    let plain = ToolResult::new(&call, "3");
    let mut with_image = plain.clone();
    with_image
        .media
        .push(Media::url("image/png", "https://example.com/a.png"));
    for (result, answer) in [
        (plain.clone(), None),
        (plain, Some("")),
        (with_image, Some("3")),
    ] {
        let mut history = vec![
            Item::user("Add"),
            Item::new(Role::Assistant, vec![Part::ToolCall(call.clone())]),
            Item::new(Role::Tool, vec![Part::ToolResult(result)]),
        ];
        history.extend(answer.map(Item::assistant));
        let server = first_then_ok(Step::text("ok"));
        let clerk = on(&server, "mistral").tool(add).build()?;
        clerk.call("Go on").history(history).await?;
        let roles = fields(&last_body(&server)["messages"], &["role"]);
        assert_eq!(roles[2..5], ["tool", "assistant", "user"], "{answer:?}");
    }
    Ok(())
}

#[tokio::test]
async fn anthropic_gets_no_empty_text_block() {
    let body = after_foreign_round("anthropic", &["a"]).await;
    assert_eq!(fields(&body["messages"][1], &["type"]), ["tool_use"]);
}

#[tokio::test]
async fn gemini_gets_one_content_for_all_results_and_a_placeholder_signature() {
    let contents = &after_foreign_round("gemini", &["a", "b"]).await["contents"];
    assert_eq!(
        fields(contents, &["role"]),
        ["user", "model", "user", "model", "user"]
    );
    assert_eq!(fields(&contents[2], &["output"]), ["3", "3"]);
    assert_eq!(
        fields(&contents[1]["parts"][0], &["thoughtSignature"]).len(),
        1
    );
    assert_eq!(fields(contents, &["thoughtSignature"]).len(), 1);
}

#[tokio::test]
async fn reasoning_goes_back_to_deepseek_and_not_to_groq() -> Result<()> {
    for (provider, field, echoed) in [
        ("deepseek", "reasoning_content", json!("Hm")),
        ("groq", "reasoning", Value::Null),
    ] {
        let call =
            json!({ "id": "c", "function": { "name": "add", "arguments": r#"{"a":1,"b":2}"# } });
        let server = first_then_ok(MockResponse::json(
            json!({ "choices": [{ "message": { field: "Hm", "tool_calls": [call] } }] }),
        ));
        on(&server, provider).tool(add).build()?.call("Hi").await?;
        let message = &last_body(&server)["messages"][1];
        assert_eq!(
            [&message["reasoning_content"], &message["reasoning"]],
            [&echoed, &Value::Null]
        );
    }
    assert_eq!(
        after_foreign_round("deepseek", &["a"]).await["messages"][1]["reasoning_content"],
        ""
    );
    Ok(())
}

#[tokio::test]
async fn responses_replays_encrypted_reasoning_and_drops_what_the_server_would_have_to_look_up()
-> Result<()> {
    for (encrypted, ids) in [(json!("sealed"), &["rs_1", "fc_1"][..]), (Value::Null, &[])] {
        let reasoning = json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": encrypted });
        let call = json!({ "type": "function_call", "id": "fc_1", "call_id": "c", "name": "add", "arguments": "{}" });
        let server = first_then_ok(MockResponse::json(
            json!({ "status": "completed", "output": [reasoning, call] }),
        ));
        on(&server, "openai").tool(add).build()?.call("Hi").await?;
        let body = last_body(&server);
        assert_eq!(
            (&body["store"], &body["input"][1]["encrypted_content"]),
            (&json!(false), &encrypted)
        );
        assert_eq!(fields(&body["input"], &["id"]), ids);
    }
    Ok(())
}

#[tokio::test]
async fn a_handoff_filter_leaves_no_lone_reasoning() -> Result<()> {
    let server = first_then_ok(
        Step::text("Passing on.")
            .and_call("transfer_to_next", "{}")
            .reasoning("Hm"),
    );
    let without_tools = |items: Vec<Item>| {
        items
            .into_iter()
            .filter(|item| item.role != Role::Tool)
            .collect()
    };
    let next = Handoff::to(&on(&server, "openai").name("Next").build()?).filter(without_tools);
    on(&server, "openai")
        .handoff(next)
        .build()?
        .call("Hi")
        .await?;
    let input = &last_body(&server)["input"];
    assert_eq!(fields(input, &["type", "id"]), ["message", "output_text"]);
    Ok(())
}

#[tokio::test]
async fn a_stored_conversation_moves_between_any_two_providers_and_signatures_go_only_home()
-> Result<()> {
    for ((from, _), (to, _)) in DIALECTS
        .into_iter()
        .flat_map(|from| DIALECTS.map(|to| (from, to)))
    {
        let server = first_then_ok(adding().reasoning("Hm"));
        let store = MemoryStore::new();
        for (provider, message) in [(from, "First"), (to, "Second")] {
            let agent = on(&server, provider).name("A").tool(add).build()?;
            Runner::agent(&agent)
                .store(store.clone())
                .run("s", message)
                .stream()
                .await?;
        }
        let body = last_body(&server);
        let is_signed = from == to && to != "openai-chat";
        assert_eq!(
            body.to_string().contains("mock-signature"),
            is_signed,
            "{from} to {to}: {body}"
        );
        assert_eq!(
            fields(&body, &["content", "output", "text"])
                .iter()
                .filter(|text| *text == "3")
                .count(),
            1,
            "{body}"
        );
    }
    Ok(())
}
