//! A client that draws a thread from its events.

use callspec::chatkit::{Answer, ChatKit};
use callspec::http::{Body, Client, ResponseBody, http};
use callspec::prelude::*;
use http_body_util::BodyExt;
use serde_json::Value;
use tower::ServiceExt;

pub(crate) fn backend<T: Answer>(runner: &Runner<T>) -> ChatKit<T> {
    ChatKit::new(runner.clone(), |request| {
        Some(request.headers.get("x-user")?.to_str().ok()?.to_owned())
    })
}

pub(crate) fn input(text: &str) -> Value {
    json!({ "content": [{ "type": "input_text", "text": text }], "attachments": [], "inference_options": {} })
}

#[derive(Clone)]
pub(crate) struct Page {
    pub(crate) url: String,
    user: &'static str,
    pub(crate) thread: Value,
    pub(crate) items: Vec<Value>,
    /// Those of the last stream.
    pub(crate) events: Vec<Value>,
}

impl Page {
    pub(crate) async fn open<T: Answer>(chat: ChatKit<T>) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/chat", listener.local_addr().unwrap());
        tokio::spawn(chat.serve_on(listener));
        Self::at(url)
    }

    pub(crate) fn at(url: String) -> Self {
        Self {
            url,
            user: "ana",
            thread: Value::Null,
            items: Vec::new(),
            events: Vec::new(),
        }
    }

    pub(crate) fn as_user(&self, user: &'static str) -> Self {
        Self {
            user,
            ..self.clone()
        }
    }

    pub(crate) async fn send(
        &self,
        head: http::request::Builder,
        body: impl Into<Body>,
    ) -> http::Response<ResponseBody> {
        Client::shared()
            .unwrap()
            .oneshot(head.header("x-user", self.user).body(body.into()).unwrap())
            .await
            .unwrap()
    }

    pub(crate) async fn post(&self, kind: &str, mut params: Value) -> http::Response<ResponseBody> {
        params
            .as_object_mut()
            .unwrap()
            .entry("thread_id")
            .or_insert(self.thread.clone());
        let head = http::Request::post(&self.url)
            .header("content-type", "Application/JSON; charset=utf-8");
        self.send(head, json!({ "params": params, "type": kind }).to_string())
            .await
    }

    /// The status and the JSON.
    pub(crate) async fn call(&self, kind: &str, params: Value) -> (u16, Value) {
        let response = self.post(kind, params).await;
        (
            response.status().as_u16(),
            serde_json::from_slice(&response.collect().await.unwrap().to_bytes()).unwrap(),
        )
    }

    /// Reads a stream until `is_enough`, and gives what is left of it.
    pub(crate) async fn stream_until(
        &mut self,
        kind: &str,
        params: Value,
        is_enough: impl Fn(&Self) -> bool,
    ) -> ResponseBody {
        let response = self.post(kind, params).await;
        let mut buffer = Vec::new();
        assert_eq!(
            response.status(),
            200,
            "{:?}",
            response.collect().await.unwrap().to_bytes()
        );
        let mut body = response.into_body();
        self.events.clear();
        while !is_enough(self)
            && let Some(frame) = body.frame().await
        {
            buffer.extend(frame.unwrap().into_data().unwrap());
            while let Some(end) = buffer.windows(2).position(|pair| pair == b"\n\n") {
                let frame = Vec::from_iter(buffer.drain(..end + 2));
                frame
                    .strip_prefix(b"data: ")
                    .into_iter()
                    .for_each(|json| self.apply(serde_json::from_slice(json).unwrap()));
            }
        }
        body
    }

    /// Reads a whole stream, and checks that a reload shows the same.
    pub(crate) async fn stream(&mut self, kind: &str, params: Value) {
        self.stream_until(kind, params, |_| false).await;
        let stored = self.clone().reload().await.items.clone();
        // A client tool's completion comes with no event.
        let comparable = |items: &[Value]| {
            Vec::from_iter(
                items
                    .iter()
                    .filter(|item| item["type"] != "client_tool_call")
                    .cloned(),
            )
        };
        assert_eq!(comparable(&stored), comparable(&self.items));
    }

    pub(crate) fn opener(&self) -> &'static str {
        if self.thread.is_null() {
            "threads.create"
        } else {
            "threads.add_user_message"
        }
    }

    pub(crate) async fn say(&mut self, text: &str) -> &mut Self {
        self.stream(self.opener(), json!({ "input": input(text) }))
            .await;
        self
    }

    pub(crate) async fn retry(&mut self, at: usize) {
        self.items.truncate(at + 1);
        self.stream(
            "threads.retry_after_item",
            json!({ "item_id": self.items[at]["id"] }),
        )
        .await;
    }

    pub(crate) async fn reload(&mut self) -> &mut Self {
        let (_, page) = self
            .call("items.list", json!({ "order": "asc", "limit": 200 }))
            .await;
        self.items = page["data"].as_array().unwrap().clone();
        self
    }

    pub(crate) fn session(&self) -> String {
        format!("chatkit:{}", self.thread.as_str().unwrap())
    }

    pub(crate) async fn remembered<T>(&self, runner: &Runner<T>) -> Vec<String> {
        crate::common::stored_in(runner, &self.session()).await
    }

    fn apply(&mut self, event: Value) {
        let id = event.get("item_id").unwrap_or(&event["item"]["id"]);
        let at = self.items.iter().position(|item| item["id"] == *id);
        let update = &event["update"];
        match (event["type"].as_str().unwrap(), at) {
            ("thread.created", _) => self.thread = event["thread"]["id"].clone(),
            ("thread.item.removed", Some(at)) => drop(self.items.remove(at)),
            ("thread.item.updated", Some(at)) if let Some(delta) = update["delta"].as_str() => {
                let text = &mut self.items[at]["content"][0]["text"];
                *text = format!("{}{delta}", text.as_str().unwrap()).into();
            }
            ("thread.item.updated", Some(at)) if let Some(added) = update.get("annotation") => {
                let annotations = &mut self.items[at]["content"][0]["annotations"];
                annotations.as_array_mut().unwrap().push(added.clone());
            }
            ("thread.item.done", Some(at)) if event["item"]["type"] == "assistant_message" => {
                assert_eq!(self.items[at], event["item"])
            }
            ("thread.item.done" | "thread.item.replaced", Some(at)) => {
                self.items[at] = event["item"].clone()
            }
            ("thread.item.done" | "thread.item.added", None) => {
                self.items.push(event["item"].clone())
            }
            (kind, _) => {
                assert!(
                    !kind.starts_with("thread.item")
                        || update.get("task").is_some() && at.is_some(),
                    "{event}"
                )
            }
        }
        self.events.push(event);
    }

    /// One line for each item. A task that did not complete has a `!`.
    pub(crate) fn lines(&self) -> Vec<String> {
        let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let line = |item: &Value| match item["type"].as_str().unwrap() {
            "user_message" => format!("user: {}", word(&item["content"][0]["text"])),
            "assistant_message" => format!("assistant: {}", word(&item["content"][0]["text"])),
            "workflow" => {
                let task = |task: &Value| {
                    word(&task["title"])
                        + if task["status_indicator"] == "complete" {
                            ""
                        } else {
                            "!"
                        }
                };
                let tasks = Vec::from_iter(
                    item["workflow"]["tasks"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(task),
                );
                format!(
                    "{}[{}]",
                    word(&item["workflow"]["summary"]["title"]),
                    tasks.join(", ")
                )
            }
            other => format!("{other} {}", word(&item["status"]))
                .trim()
                .to_owned(),
        };
        self.items.iter().map(line).collect()
    }
}
