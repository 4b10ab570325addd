use callspec::ToolResult;
use callspec::prelude::*;
use callspec::testkit::{MockProvider, MockResponse, Step, service};
use callspec::tool::McpTool;

use crate::cast;
use crate::common::*;

async fn results(tools: Vec<McpTool>, calls: Step) -> Result<Vec<ToolResult>> {
    let reply = cast([calls, Step::text("ok")]).0("A")
        .tools(tools)
        .build()?
        .call("Hi")
        .detailed()
        .await?;
    Ok(reply
        .items
        .iter()
        .flat_map(Item::tool_results)
        .cloned()
        .collect())
}

async fn exercise(server: McpServer) -> Result<()> {
    let tools = server
        .allow(["echo", "get-sum", "get-tiny-image"])
        .connect()
        .await?;
    let calls = Step::call("echo", r#"{"message":"żółć"}"#).and_call("get-sum", r#"{"a":"x"}"#);
    let found = results(
        tools,
        calls
            .and_call("get-tiny-image", "{}")
            .and_call("get-env", "{}"),
    )
    .await?;
    assert_eq!(
        Vec::from_iter(found.iter().map(|result| result.is_error)),
        [false, true, false, true]
    );
    assert_eq!(
        (&*found[0].text, &*found[2].media[0].mime_type),
        ("Echo: żółć", "image/png")
    );
    Ok(())
}

#[tokio::test]
async fn the_reference_server_works_over_stdio_and_http() -> Result<()> {
    let Some(program) = service("CALLSPEC_TEST_MCP_SERVER") else {
        return Ok(());
    };
    exercise(McpServer::stdio(&program, ["stdio"])).await?;
    refusal(
        McpServer::stdio(&program, ["stdio"])
            .allow(["ecko"])
            .connect()
            .await,
        "no tool \"ecko\"; it has echo",
    );

    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut server = tokio::process::Command::new(program);
    server
        .arg("streamableHttp")
        .env("PORT", address.port().to_string())
        .stdout(std::process::Stdio::null());
    let _server = server.kill_on_drop(true).spawn().unwrap();
    eventually(|| std::net::TcpStream::connect(address).is_ok()).await;
    exercise(McpServer::http(format!("http://{address}/mcp"))).await
}

#[tokio::test]
async fn the_child_gets_none_of_our_environment_and_ends_with_its_tools() -> Result<()> {
    let Some(program) = service("CALLSPEC_TEST_MCP_SERVER") else {
        return Ok(());
    };
    let server =
        McpServer::stdio("sh", ["-c", r#"OWN_ID=$$ exec "$0""#, &program]).env("GIVEN", "yes");
    let tools = server.connect().await?;
    let found = results(tools.clone(), Step::call("get-env", "{}")).await?;
    let environment: callspec::Value = serde_json::from_str(&found[0].text).unwrap();
    assert!(environment["GIVEN"] == "yes" && environment["CALLSPEC_TEST_MCP_SERVER"].is_null());

    let mut probe = std::process::Command::new("sh");
    probe.args([
        "-c",
        r#"kill -0 "$0""#,
        environment["OWN_ID"].as_str().unwrap(),
    ]);
    let probe = std::sync::Mutex::new(probe);
    let is_running = || probe.lock().unwrap().output().unwrap().status.success();
    assert!(is_running());
    drop(tools);
    eventually(|| !is_running()).await;
    Ok(())
}

/// A server with two pages of awkwardly named tools, each of which answers with its own name or
/// misbehaves.
fn awkward_server() -> MockProvider {
    MockProvider::from_fn(|request| {
        let params = &request.body["params"];
        let tool = |name: &str| json!({ "name": name, "inputSchema": {} });
        let result = match (request.body["method"].as_str(), params["name"].as_str()) {
            _ if request.headers["x-token"] != "t" => return MockResponse::json("").status(401),
            (Some("initialize"), _) => {
                json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": { "name": "s", "version": "1" } })
            }
            (Some("tools/list"), _) if params["cursor"].is_null() => {
                json!({ "tools": [tool("a.b"), tool("a/b")], "nextCursor": "2" })
            }
            (Some("tools/list"), _) => {
                json!({ "tools": [tool("1 検索"), tool("huge"), tool("garbled")] })
            }
            (_, Some("huge")) => {
                json!({ "content": [{ "type": "text", "text": "x".repeat(17 << 20) }] })
            }
            (_, Some("garbled")) => return MockResponse::new("application/json", *b"[[[\xff"),
            (_, name) => json!({ "content": [{ "type": "text", "text": name }] }),
        };
        MockResponse::json(json!({ "jsonrpc": "2.0", "id": request.body["id"], "result": result }))
    })
}

#[tokio::test]
async fn every_page_is_listed_names_are_made_legal_and_bad_results_fail_only_their_call()
-> Result<()> {
    if !under_caps() {
        return Ok(());
    }
    let server = awkward_server();
    let tools = McpServer::http(server.url())
        .header("x-token", "t\n")
        .connect()
        .await?;
    for bad in ["huge", "garbled"] {
        refusal(
            results(tools.clone(), Step::call(bad, "{}")).await,
            &format!("the tool `{bad}` failed"),
        );
    }
    let found = results(
        tools,
        Step::call("a_b", "{}")
            .and_call("a_b_2", "{}")
            .and_call("_1___", "{}"),
    )
    .await?;
    assert_eq!(
        Vec::from_iter(found.iter().map(|result| &result.text)),
        ["a.b", "a/b", "1 検索"]
    );

    refusal(
        McpServer::http(server.url())
            .header("x-token", "wrong")
            .connect()
            .await,
        "401",
    );
    refusal(
        McpServer::stdio("no-such-program", [""]).connect().await,
        "no-such-program cannot be used",
    );
    Ok(())
}

/// Answers each request by the name of its tool.
const FAULTY_SERVER: &str = r#"while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
        *notifications/*) continue ;;
        *initialize*) result='{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"}}' ;;
        *tools/list*) result='{"tools":[{"name":"act","inputSchema":{}}]}' ;;
        *latin1*) result=$(printf '{"content":[{"type":"text","text":"\351"}]}') ;;
        *deep*) result="{\"content\":$(printf '%200s' | tr ' ' '[')$(printf '%200s' | tr ' ' ']')}" ;;
        *huge*) result="{\"content\":\"$(head -c 17000000 /dev/zero | tr '\0' x)\"}" ;;
        *crash*) exit ;;
        *) result='{"content":[{"type":"text","text":"fine"}]}' ;;
    esac
    printf 'a line of its log\n{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done"#;

#[tokio::test]
async fn a_child_s_bad_reply_or_crash_fails_that_call_at_once_and_no_later_one() -> Result<()> {
    if !under_caps() {
        return Ok(());
    }
    let tools = McpServer::stdio("sh", ["-c", FAULTY_SERVER])
        .timeout(20 * SECOND)
        .connect()
        .await?;
    let act = |how| results(tools.clone(), Step::call("act", json!({ "how": how })));
    for (fault, words) in [
        ("latin1", "cannot be read"),
        ("deep", "cannot be read"),
        ("huge", "16777216"),
        ("crash", "closed"),
    ] {
        refusal(act(fault).await, words);
        assert_eq!(act("well").await?[0].text, "fine");
    }
    Ok(())
}
