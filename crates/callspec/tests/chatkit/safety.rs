use callspec::chatkit::ChatKit;
use callspec::http::http::Request;
use callspec::prelude::*;
use callspec::testkit::Step;

use crate::client::{Page, backend, input};
use crate::common::*;

const LIST: &str = r#"{"type":"threads.list","params":{}}"#;

#[tokio::test]
async fn it_mounts_in_axum_and_a_foreign_thread_looks_like_none() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut page = Page::at(format!("http://{}/chat", listener.local_addr().unwrap()));
    let app = axum::Router::new().route_service("/chat", backend(&Runner::agent(&echo().0)));
    tokio::spawn(axum::serve(listener, app).into_future());
    let item = page.say("Hi").await.items[0]["id"].clone();

    let other = page.as_user("bo");
    let mut lost = page.clone();
    lost.thread = "thr_none".into();
    let params = json!({ "input": input("Hi"), "item_id": item, "item_ids": [item], "kind": "positive", "title": "", "result": 1, "action": { "type": "" } });
    let kinds = "get_by_id update delete add_user_message retry_after_item custom_action add_client_tool_output add_structured_input";
    for kind in kinds
        .split(' ')
        .map(|kind| format!("threads.{kind}"))
        .chain(["items.list".into(), "items.feedback".into()])
    {
        let foreign = other.call(&kind, params.clone()).await;
        assert_eq!(
            (foreign.0, &foreign),
            (404, &lost.call(&kind, params.clone()).await),
            "{kind}"
        );
    }
    assert_eq!(
        page.as_user(" ").call("threads.list", json!({})).await.0,
        401
    );
}

#[tokio::test]
async fn bad_requests_get_a_reason_before_any_event_and_leave_no_thread() {
    let page = Page::open(backend(&Runner::agent(&echo().0))).await;
    let post = || Request::post(&page.url).header("content-type", "application/json");
    let deep = format!(
        r#"{{"type":"threads.custom_action","params":{{"action":{{"payload":{}"#,
        "[".repeat(99_999)
    );
    for (body, status) in [
        (deep, 400),
        (" ".repeat((1 << 20) + 1), 413),
        (format!("\u{feff}{LIST}\r\n"), 200),
    ] {
        assert_eq!(page.send(post(), body).await.status(), status);
    }
    for (kind, params, words) in [
        (
            "threads.create",
            json!({ "input": input(" \n") }),
            "the message is empty",
        ),
        ("threads.create", json!({}), "missing field `input`"),
        ("threads.list", json!({ "after": "junk" }), "`after`"),
        (
            "input.transcribe",
            json!({ "audio_base64": "" }),
            "does not transcribe",
        ),
    ] {
        let (status, reply) = page.call(kind, params).await;
        assert!(
            status == 400 && reply["error"].as_str().unwrap().contains(words),
            "{reply}"
        );
    }
    assert_eq!(
        page.call("threads.list", json!({ "limit": u32::MAX }))
            .await
            .1["data"],
        json!([])
    );
}

#[tokio::test]
async fn other_sites_get_in_only_if_they_are_allowed() {
    let page = Page::open(
        ChatKit::single_user(Runner::agent(&echo().0)).allow_origin("https://App.example/"),
    )
    .await;
    let post = |content_type| Request::post(&page.url).header("content-type", content_type);
    let from = |origin| {
        post("application/json")
            .header("origin", origin)
            .header("sec-fetch-site", "cross-site")
    };
    for (head, status, is_shared) in [
        (post("text/plain"), 415, false),
        (
            post("application/json").header("host", "rebound.example"),
            401,
            false,
        ),
        (from("https://other.example"), 403, false),
        (from("https://other.example").method("OPTIONS"), 403, false),
        (from("https://app.example").method("OPTIONS"), 200, true),
        (from("https://app.example"), 200, true),
    ] {
        let reply = page.send(head, LIST).await;
        assert_eq!(
            (
                reply.status().as_u16(),
                reply.headers().contains_key("access-control-allow-origin")
            ),
            (status, is_shared)
        );
    }
}

#[tokio::test]
async fn a_single_user_is_served_only_on_loopback_also_over_http2() {
    let chat = ChatKit::single_user(Runner::agent(&echo().0));
    refusal(chat.clone().serve("0.0.0.0:0").await, "only on loopback");
    let request =
        Request::post("http://rebound.example/").header("content-type", "application/json");
    let reply = tower::ServiceExt::oneshot(chat, request.body(LIST.to_owned()).unwrap())
        .await
        .unwrap();
    assert_eq!(reply.status(), 401);
}

#[tokio::test]
async fn what_an_agent_says_as_a_tool_is_not_shown() -> Result<()> {
    let inner = scripted([Step::text("the margin is 40%").reasoning("margin")]).0;
    let outer = scripted([
        Step::call("consult", r#"{"input":"Well?"}"#),
        Step::text("It costs 9 euros."),
    ])
    .0;
    let runner = Runner::agent(
        &outer
            .to_builder()
            .tool(inner.as_tool("consult", ""))
            .build()?,
    );
    let mut page = Page::open(backend(&runner)).await;
    let shown = json!(page.say("Hi").await.events).to_string();
    assert!(
        shown.contains("consult") && !shown.contains("margin"),
        "{shown}"
    );
    Ok(())
}

#[tokio::test]
async fn large_items_come_a_few_at_a_time() {
    let mut page = Page::open(backend(&Runner::flow(async |_| Ok("ok".to_owned())))).await;
    for _ in 0..4 {
        let params = json!({ "input": input(&"x".repeat(800_000)) });
        let _ = http_body_util::BodyExt::collect(page.post(page.opener(), params).await).await;
        page.thread = page.call("threads.list", json!({})).await.1["data"][0]["id"].clone();
    }
    let (_, first) = page.call("items.list", json!({ "order": "asc" })).await;
    let (_, rest) = page
        .call(
            "items.list",
            json!({ "order": "asc", "after": first["after"] }),
        )
        .await;
    assert_eq!(
        [&first, &rest].map(|page| (
            page["data"].as_array().unwrap().len(),
            page["has_more"] == true
        )),
        [(5, true), (3, false)]
    );
    let feedback = json!({ "item_ids": vec![&first["data"][0]["id"]; 200], "kind": "positive" });
    assert_eq!(page.call("items.feedback", feedback).await.0, 400);
}

#[tokio::test]
async fn a_message_that_is_too_large_is_named_and_offers_no_retry() -> Result<()> {
    if !under_caps() {
        return Ok(());
    }
    let clerk = echo()
        .0
        .to_builder()
        .compaction(Compaction::new().window(1000))
        .build()?;
    let mut page = Page::open(backend(&Runner::agent(&clerk))).await;
    let last = page.say(&"word ".repeat(9000)).await.events.pop().unwrap();
    assert!(
        last["message"].as_str().unwrap().contains("too large") && last["allow_retry"] == false
    );
    Ok(())
}
