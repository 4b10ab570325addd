//! The limit for the workloads over TLS and HTTP/2: hyper-util's pooled client, a conversation that
//! is kept as the bytes to send, and replies that are scanned and not parsed.

#[path = "../../contract.rs"]
mod contract;
#[path = "../../wire.rs"]
mod wire;

use bytes::Bytes;
use contract::{Args, Checksum};
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use memchr::memmem::{self, Finder};
use wire::{between, tool_messages};

/// About 100,000 tokens. A job forgets its earlier rounds there, as if a summary were free.
const MAX_CONVERSATION_BYTES: usize = 400_000;

struct Conversation {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: String,
    prefix: Bytes,
    messages: String,
    sum: Checksum,
}

impl Conversation {
    async fn post(&self) -> Incoming {
        let body = [&self.prefix, self.messages.as_bytes(), b"]}"].concat();
        let request = Request::post(&self.url)
            .header("authorization", "Bearer bench")
            .header("content-type", "application/json");
        let response = self.client.request(request.body(body.into()).unwrap());
        let response = response.await.unwrap();
        assert!(response.status().is_success());
        response.into_body()
    }

    async fn whole_reply(&self) -> Bytes {
        self.post().await.collect().await.unwrap().to_bytes()
    }

    async fn paced_turn(&mut self) {
        let reply = self.whole_reply().await;
        let id = between(&reply, r#""index":0,"id":""#, b'"');
        let number = |start, end| between(&reply, start, end).parse::<u64>().unwrap();
        let a = number(r#"\"a\":"#, b',');
        let b = number(r#"\"b\":"#, b'}');
        let function = format!(r#"{{"name":"add","arguments":"{{\"a\":{a},\"b\":{b}}}"}}"#);
        let call = format!(r#"{{"id":"{id}","type":"function","function":{function}}}"#);
        self.messages += &tool_messages(&call, id, a + b);

        let mut body = self.post().await;
        let content = Finder::new(r#""content":""#);
        let mut unread = Vec::new();
        let mut text = Vec::new();
        let mut k = 0;
        self.messages += r#",{"role":"assistant","content":""#;
        while let Some(frame) = body.frame().await {
            unread.extend_from_slice(&frame.unwrap().into_data().unwrap());
            while let Some(end) = memchr::memchr(b'\n', &unread) {
                if let Some(at) = content.find(&unread[..end]) {
                    let escaped = wire::unescape(&unread[at + content.needle().len()..], &mut text);
                    self.messages += str::from_utf8(escaped).unwrap();
                    if !text.is_empty() {
                        k += 1;
                        self.sum.piece(k, &text);
                    }
                }
                unread.drain(..=end);
            }
        }
        self.messages += r#""}"#;
    }

    async fn job(&mut self) {
        let prompt_bytes = self.messages.len();
        loop {
            let reply = self.whole_reply().await;
            if memmem::find(&reply, br#""tool_calls":["#).is_none() {
                return self
                    .sum
                    .piece(1, between(&reply, r#""content":""#, b'"').as_bytes());
            }
            let call = between(&reply, r#""tool_calls":["#, b']');
            let id = between(call.as_bytes(), r#""id":""#, b'"');
            let query = between(call.as_bytes(), r#"\"query\":\""#, b'\\');
            let limit = between(call.as_bytes(), r#"\"limit\":"#, b'}');
            let page = contract::page(query, limit.parse().unwrap());
            if self.messages.len() + page.len() > MAX_CONVERSATION_BYTES {
                self.messages.truncate(prompt_bytes);
            }
            self.messages += &tool_messages(call, id, wire::escape(&page));
        }
    }

    async fn work(mut self, is_paced: bool, turns: Vec<u64>) -> Checksum {
        for turn in turns {
            let prompt = contract::prompt(turn);
            self.messages += &format!(r#",{{"role":"user","content":"{prompt}"}}"#);
            if is_paced {
                self.paced_turn().await;
            } else {
                self.job().await;
            }
            self.sum.turns += 1;
        }
        self.sum
    }
}

fn main() {
    let args = Args::parse(&["paced", "job"]);
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let tls = HttpsConnectorBuilder::new().with_native_roots().unwrap();
    let connector = tls.https_only().enable_http2().wrap_connector(tcp);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let prefix = wire::prefix(&args);
    args.block_on(args.run(|turns| {
        let conversation = Conversation {
            client: client.clone(),
            url: format!("{}/chat/completions", args.base_url),
            prefix: prefix.clone(),
            messages: String::new(),
            sum: Checksum::default(),
        };
        conversation.work(args.streaming(), turns)
    }));
}
