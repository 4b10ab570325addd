use callspec::chatkit::ChatKit;
use callspec::http::http::Request;
use callspec::prelude::*;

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

    let (other, mut lost) = (page.as_user("bo"), page.clone());
    lost.thread = "thr_none".into();
    let params = json!({ "input": input("Hi"), "item_id": item, "item_ids": [item], "kind": "positive", "title": "", "result": 1, "action": { "type": "" } });
    let kinds = "get_by_id update delete add_user_message retry_after_item custom_action add_client_tool_output add_structured_input";
    for kind in
        kinds.split(' ').map(|kind| format!("threads.{kind}")).chain(["items.list".into(), "items.feedback".into()])
    {
        let foreign = other.call(&kind, params.clone()).await;
        assert_eq!((foreign.0, &foreign), (404, &lost.call(&kind, params.clone()).await), "{kind}");
    }
    assert_eq!(page.as_user(" ").call("threads.list", json!({})).await.0, 401);
}

#[tokio::test]
async fn bad_requests_get_a_reason_before_any_event_and_leave_no_thread() {
    let page = Page::open(backend(&Runner::agent(&echo().0))).await;
    let post = || Request::post(&page.url).header("content-type", "application/json");
    let deep = format!(r#"{{"type":"threads.custom_action","params":{{"action":{{"payload":{}"#, "[".repeat(99_999));
    for (body, status) in [(deep, 400), (" ".repeat((1 << 20) + 1), 413), (format!("\u{feff}{LIST}\r\n"), 200)] {
        assert_eq!(page.send(post(), body).await.status(), status);
    }
    for (kind, params, words) in [
        ("threads.create", json!({ "input": input(" \n") }), "the message is empty"),
        ("threads.create", json!({}), "missing field `input`"),
        ("threads.list", json!({ "after": "junk" }), "`after`"),
        ("input.transcribe", json!({ "audio_base64": "" }), "does not transcribe"),
    ] {
        let (status, reply) = page.call(kind, params).await;
        assert!(status == 400 && reply["error"].as_str().unwrap().contains(words), "{reply}");
    }
    assert_eq!(page.call("threads.list", json!({ "limit": u32::MAX })).await.1["data"], json!([]));
}

#[tokio::test]
async fn other_sites_get_in_only_if_they_are_allowed() {
    let page = Page::open(ChatKit::single_user(Runner::agent(&echo().0)).allow_origin("https://App.example/")).await;
    let post = |content_type| Request::post(&page.url).header("content-type", content_type);
    let from = |origin| post("application/json").header("origin", origin).header("sec-fetch-site", "cross-site");
    for (head, status, is_shared) in [
        (post("text/plain"), 415, false),
        (post("application/json").header("host", "rebound.example"), 401, false),
        (from("https://other.example"), 403, false),
        (from("https://other.example").method("OPTIONS"), 403, false),
        (from("https://app.example").method("OPTIONS"), 200, true),
        (from("https://app.example"), 200, true),
    ] {
        let reply = page.send(head, LIST).await;
        assert_eq!(
            (reply.status().as_u16(), reply.headers().contains_key("access-control-allow-origin")),
            (status, is_shared)
        );
    }
}
