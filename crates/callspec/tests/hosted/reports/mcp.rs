//! MCP servers as they really are.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use callspec::tool::McpTool;

use super::*;

/// Lists the tools in its first argument, and prints its second before every reply.
const MCP_SERVER: &str = r#"
import json, sys
tools, noise, heard = json.loads(sys.argv[1]), bytes.fromhex(sys.argv[2]), []
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params") or {}
    heard.append(method)
    name = params.get("name")
    if "id" not in message or name == "slow":
        continue
    if method == "initialize":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}}
    elif method == "tools/list":
        reply = {"result": {"tools": tools}}
    elif method != "tools/call":
        reply = {"error": {"code": -32601, "message": "no such method"}}
    elif name == "failing":
        reply = {"error": {"code": params["arguments"]["code"], "message": "the catalogue has no such shelf"}}
    else:
        reply = {"result": {"content": [{"type": "text", "text": " ".join(heard) if name == "heard" else "pong"}]}}
    sys.stdout.buffer.write(noise + json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode() + b"\n")
    sys.stdout.flush()
"#;

fn stdio_server(tools: Value, noise: &[u8]) -> McpServer {
    let noise: String = noise.iter().map(|byte| format!("{byte:02x}")).collect();
    McpServer::stdio("python3", ["-c", MCP_SERVER, &tools.to_string(), &noise])
        .timeout(Duration::from_secs(10))
}

fn plain_tools(names: &[&str]) -> Value {
    names
        .iter()
        .map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }))
        .collect()
}

async fn tool_with(schema: Value) -> Vec<McpTool> {
    stdio_server(json!([{ "name": "lookup", "inputSchema": schema }]), b"")
        .connect()
        .await
        .unwrap()
}

/// What a streamable HTTP server with the one tool `ping` says to `message`.
fn mcp_reply(message: &Value) -> MockResponse {
    let result = match message["method"].as_str() {
        _ if message["id"].is_null() => return MockResponse::json("").status(202),
        Some("initialize") => json!({
            "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "s", "version": "1" },
        }),
        Some("tools/list") => json!({ "tools": plain_tools(&["ping"]) }),
        _ => json!({ "content": [{ "type": "text", "text": "pong" }] }),
    };
    MockResponse::json(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }))
}

/// Has a model call one of `tools`, and gives what it was told.
async fn told(tools: &[McpTool], tool: &str, arguments: Value) -> Result<String> {
    let model = calls_once(tool, arguments);
    on(&model, CHAT)
        .tools(tools.to_vec())
        .build()?
        .call("Go.")
        .await?;
    Ok(last_message(&model))
}

#[tokio::test]
async fn a_union_at_the_root_of_a_tool_schema_is_not_sent_where_it_is_refused() {
    let variant = |name: &str| json!({ "type": "object", "properties": { name: { "type": "string" } }, "required": [name] });
    let mut faults = Vec::new();
    for keyword in ["anyOf", "oneOf", "allOf"] {
        let tools =
            tool_with(json!({ "type": "object", keyword: [variant("isbn"), variant("author")] }))
                .await;
        for dialect in [ANTHROPIC, CHAT] {
            let server = MockProvider::new([Step::text("Hello.")]);
            on(&server, dialect)
                .tools(tools.clone())
                .build()
                .unwrap()
                .call("Hi")
                .await
                .unwrap();
            let schema = tool_schema(&server.requests()[0].body).clone();
            if schema.get(keyword).is_some()
                || ["isbn", "author"]
                    .iter()
                    .any(|p| schema["properties"][p].is_null())
            {
                faults.push(format!("{}: {schema}", dialect));
            }
        }
    }
    assert_none(faults);
}

#[tokio::test]
async fn a_json_rpc_error_of_an_mcp_tool_goes_to_the_model() {
    let tools = stdio_server(plain_tools(&["failing"]), b"")
        .connect()
        .await
        .unwrap();
    let mut faults = Vec::new();
    for code in [-32602, -32603, -32000] {
        match told(&tools, "failing", json!({ "code": code })).await {
            Ok(text) => assert!(text.starts_with("Error"), "{text}"),
            Err(error) => faults.push(format!("{code}: {error}")),
        }
    }
    assert_none(faults);
}

#[tokio::test]
async fn an_mcp_server_that_forgot_the_session_is_given_a_new_one() {
    let mut faults = Vec::new();
    for status in [404, 400] {
        let boot = Arc::new(AtomicUsize::new(1));
        let current = boot.clone();
        let mcp = MockProvider::from_fn(move |request| {
            let session = format!("boot-{}", current.load(SeqCst));
            if request.body["method"] != "initialize"
                && request.headers.get("mcp-session-id") != Some(&session)
            {
                let error = json!({ "code": -32000, "message": "Bad Request: No valid session ID provided" });
                return MockResponse::json(json!({ "jsonrpc": "2.0", "id": null, "error": error }))
                    .status(status);
            }
            mcp_reply(&request.body).header("mcp-session-id", &session)
        });
        let tools = McpServer::http(mcp.url())
            .timeout(Duration::from_secs(10))
            .connect()
            .await
            .unwrap();
        assert_eq!(told(&tools, "ping", json!({})).await.unwrap(), "pong");
        boot.fetch_add(1, SeqCst);
        // The calls that find out may fail. Later ones may not.
        for _ in 0..2 {
            let _ = told(&tools, "ping", json!({})).await;
        }
        match told(&tools, "ping", json!({})).await {
            Ok(text) if text == "pong" => {}
            other => {
                let opened = mcp
                    .requests()
                    .iter()
                    .filter(|request| request.body["method"] == "initialize")
                    .count();
                faults.push(format!(
                    "{status}, third call, {opened} initialize: {:?}",
                    other.map_err(|e| e.to_string())
                ));
            }
        }
    }
    assert_none(faults);
}

#[tokio::test]
async fn an_mcp_tool_gets_mended_arguments_and_ambiguous_ones_as_they_are() {
    let schema = json!({ "type": "object", "properties": {
        "count": { "type": "integer" },
        "shelf": { "enum": ["Fiction", "Poetry"] },
        "either": { "type": ["string", "integer"] },
        "version": { "type": "string" },
        "owner": { "type": "string", "nullable": true },
        "open": { "anyOf": [{ "properties": { "id": { "type": "integer" } } }, { "type": "object" }] },
        "page": { "type": "integer" },
    } });
    let mcp = MockProvider::from_fn(move |request| match request.body["method"].as_str() {
        Some("tools/list") => {
            let tools = json!({ "tools": [{ "name": "lookup", "inputSchema": schema }] });
            MockResponse::json(
                json!({ "jsonrpc": "2.0", "id": request.body["id"], "result": tools }),
            )
        }
        _ => mcp_reply(&request.body),
    });
    let tools = McpServer::http(mcp.url()).connect().await.unwrap();
    let written = json!({
        "count": "3", "shelf": " poetry", "page": null,
        "either": "7", "version": 1.5, "owner": null, "open": { "id": "7" },
    });
    told(&tools, "lookup", written).await.unwrap();
    assert_eq!(
        mcp.requests().pop().unwrap().body["params"]["arguments"],
        json!({
            "count": 3, "shelf": "Poetry",
            "either": "7", "version": 1.5, "owner": null, "open": { "id": "7" },
        })
    );
}

#[tokio::test]
async fn an_mcp_servers_refusal_keeps_its_words_and_names_the_fix() {
    let refusals = [
        (
            MockResponse::new("text/plain", "Not Found").status(404),
            "/mcp",
        ),
        (
            MockResponse::json("")
                .status(307)
                .header("location", "/mcp/?key=1"),
            "a final slash",
        ),
        (
            MockResponse::json(json!({ "error": "secret-token has expired" })).status(401),
            "[redacted] has expired",
        ),
    ];
    for (refusal, words) in refusals {
        let mcp = MockProvider::from_fn(move |_| refusal.clone());
        crate::common::refusal(
            McpServer::http(mcp.url())
                .header("authorization", "Bearer secret-token")
                .connect()
                .await,
            words,
        );
    }
}

#[tokio::test]
async fn an_mcp_server_without_initialize_can_be_used() {
    let mcp = MockProvider::from_fn(|request| {
        let id = &request.body["id"];
        let mut result = match request.body["method"].as_str() {
            Some("server/discover") => {
                json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } })
            }
            Some("tools/list") => json!({ "tools": plain_tools(&["ping"]) }),
            Some("tools/call") => json!({ "content": [{ "type": "text", "text": "pong" }] }),
            _ => {
                let error = json!({ "code": -32601, "message": "no such method" });
                return MockResponse::json(json!({ "jsonrpc": "2.0", "id": id, "error": error }))
                    .status(404);
            }
        };
        result["resultType"] = "complete".into();
        result["ttlMs"] = 0.into();
        result["cacheScope"] = "private".into();
        MockResponse::json(json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    });
    let tools = McpServer::http(mcp.url()).connect().await.unwrap();
    assert_eq!(told(&tools, "ping", json!({})).await.unwrap(), "pong");
}

#[tokio::test]
async fn a_schema_of_an_older_draft_is_sent_in_the_current_one() {
    let arguments = json!({ "required": ["tags"], "properties": {
        "tags": { "type": "array", "required": true },
        "pair": { "type": "array", "items": [{ "type": "string" }] },
        "same": { "$ref": "#/definitions/arguments/properties/pair/items/0" },
        "page": { "type": "integer", "minimum": 0, "exclusiveMinimum": true },
    } });
    let defined = json!({ "arguments": arguments });
    let tools =
        tool_with(json!({ "$ref": "#/definitions/arguments", "definitions": defined })).await;
    let server = MockProvider::new([Step::text("Hello.")]).strict();
    on(&server, RESPONSES)
        .tools(tools)
        .build()
        .unwrap()
        .call("Hi")
        .await
        .unwrap();
    let sent = tool_schema(&server.requests()[0].body).clone();
    assert_eq!(sent["required"], json!(["tags"]));
    assert_eq!(sent["properties"]["same"], json!({}));
    assert_eq!(
        sent["properties"]["tags"],
        json!({ "type": "array", "items": {} })
    );
    assert_eq!(
        sent["properties"]["page"],
        json!({ "type": "integer", "exclusiveMinimum": 0 })
    );
}

#[tokio::test]
async fn a_complaint_about_an_argument_named_session_is_not_a_lost_session() {
    let mcp = MockProvider::from_fn(|request| {
        if request.body["method"] != "tools/call" {
            return mcp_reply(&request.body).header("mcp-session-id", "one");
        }
        let error = json!({ "code": -32602, "message": "session must be a number" });
        let reply = json!({ "jsonrpc": "2.0", "id": request.body["id"], "error": error });
        MockResponse::json(reply).status(400)
    });
    let tools = McpServer::http(mcp.url()).connect().await.unwrap();
    let text = told(&tools, "ping", json!({})).await.unwrap();
    assert!(text.contains("session must be a number"), "{text}");
    let requests = mcp.requests();
    let calls = requests
        .iter()
        .filter(|it| it.body["method"] == "tools/call");
    assert_eq!(calls.count(), 1);
}
