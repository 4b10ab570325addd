//! A page of the user `ana`, on the thread `t`.

use callspec::http::{Body, Client, ResponseBody, http};
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tower::ServiceExt;

use super::*;

#[derive(Clone)]
pub(crate) struct Page {
    pub(crate) url: String,
    pub(crate) user: &'static str,
}

/// The JSON of a stream's events.
pub(crate) struct Chunks(pub(crate) Vec<Value>);

pub(crate) async fn listen(path: &str) -> (TcpListener, Page) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}{path}", listener.local_addr().unwrap());
    (listener, Page { url, user: "ana" })
}

pub(crate) fn message(id: &str, text: &str) -> Value {
    json!({ "id": id, "role": "user", "parts": [{ "type": "text", "text": text }] })
}

impl Page {
    pub(crate) async fn of<T: Answer>(runner: &Runner<T>) -> Self {
        Self::open(AiSdk::new(runner.clone(), user)).await
    }

    pub(crate) async fn open<T: Answer>(chat: AiSdk<T>) -> Self {
        let (listener, page) = listen("/api/chat").await;
        tokio::spawn(chat.serve_on(listener));
        page
    }

    pub(crate) async fn send(
        &self,
        method: &str,
        path: &str,
        body: Value,
    ) -> http::Response<ResponseBody> {
        let head = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        let head = head
            .header("x-user", self.user)
            .header("content-type", "application/json");
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        Client::shared()
            .unwrap()
            .oneshot(head.body(Body::from(body)).unwrap())
            .await
            .unwrap()
    }

    pub(crate) async fn post(&self, last_message: Value) -> http::Response<ResponseBody> {
        self.send("POST", "", json!({ "id": "t", "messages": [last_message] }))
            .await
    }

    pub(crate) async fn say(&self, id: &str, text: &str) -> Chunks {
        Chunks::of(self.post(message(id, text)).await).await
    }

    /// Sends the newest answer back with one tool's `part`.
    pub(crate) async fn reply_with(&self, part: Value) -> Chunks {
        Chunks::of(
            self.post(json!({ "id": "any", "role": "assistant", "parts": [part] }))
                .await,
        )
        .await
    }

    pub(crate) async fn resume(&self) -> Chunks {
        Chunks::of(self.send("GET", "/t/stream", Value::Null).await).await
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        serde_json::from_str(&text_of(self.send("GET", path, Value::Null).await).await).unwrap()
    }

    /// One line for each message: its status if it has one, and its texts.
    pub(crate) async fn history(&self) -> Vec<String> {
        let line = |message: &Value| {
            let parts = message["parts"].as_array().unwrap().iter();
            let texts = parts.filter_map(|part| part["text"].as_str().or(part["state"].as_str()));
            let words = message["metadata"]["status"]
                .as_str()
                .into_iter()
                .chain(texts);
            Vec::from_iter(words).join(": ")
        };
        self.get("/t/messages").await["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect()
    }
}

pub(crate) async fn text_of(response: http::Response<ResponseBody>) -> String {
    String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap()
}

/// Reads a stream until it has had `words`, and gives the rest of it.
pub(crate) async fn read_until(
    response: http::Response<ResponseBody>,
    words: &str,
) -> ResponseBody {
    let (mut body, mut text) = (response.into_body(), String::new());
    while !text.contains(words) {
        text +=
            &String::from_utf8_lossy(&body.frame().await.unwrap().unwrap().into_data().unwrap());
    }
    body
}

impl Chunks {
    pub(crate) async fn of(response: http::Response<ResponseBody>) -> Self {
        let status = response.status();
        let text = text_of(response).await;
        assert_eq!(status, 200, "{text}");
        let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
        Self(
            data.filter_map(|json| serde_json::from_str(json).ok())
                .collect(),
        )
    }

    pub(crate) fn all(&self, kind: &str) -> Vec<&Value> {
        self.0
            .iter()
            .filter(|chunk| chunk["type"] == kind)
            .collect()
    }

    #[track_caller]
    pub(crate) fn last(&self, kind: &str) -> &Value {
        self.all(kind)
            .pop()
            .unwrap_or_else(|| panic!("no {kind} in {:?}", self.0))
    }

    /// The text that `useChat` is left with, in a stream of one step.
    pub(crate) fn text(&self) -> String {
        let since_reset = self
            .0
            .rsplit(|chunk| chunk["type"] == "reset-step")
            .next()
            .unwrap();
        let deltas = since_reset
            .iter()
            .filter(|chunk| chunk["type"] == "text-delta");
        deltas.filter_map(|chunk| chunk["delta"].as_str()).collect()
    }

    pub(crate) fn has(&self, words: &str) -> bool {
        json!(self.0).to_string().contains(words)
    }

    /// The part that approves the call that it asks about.
    pub(crate) fn approval(&self) -> Value {
        let asked = self.last("tool-approval-request");
        let approval = json!({ "id": asked["approvalId"], "approved": true });
        json!({ "type": "tool-x", "toolCallId": asked["toolCallId"], "state": "approval-responded", "approval": approval })
    }
}
