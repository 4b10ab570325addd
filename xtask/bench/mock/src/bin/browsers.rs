//! `browsers paced ADDRESS TURNS CONCURRENCY`: a driver that has its conversations with a server of
//! the AI SDK's protocol, as `useChat` would.

#[path = "../../../drivers/contract.rs"]
mod contract;
#[path = "../words.rs"]
mod words;

use bytes::Bytes;
use contract::{Args, Checksum, STAMP};
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk {
    r#type: String,
    delta: Option<String>,
    tool_call_id: Option<String>,
    input: Option<Value>,
    output: Option<Value>,
}

/// The assistant's message, as far as it has come.
#[derive(Default)]
struct Answer {
    tool: Value,
    text: String,
    deltas: u64,
}

impl Answer {
    fn add(&mut self, chunk: Chunk, sum: &mut Checksum) {
        match chunk.r#type.as_str() {
            "text-delta" => {
                let delta = chunk.delta.unwrap();
                // A server may join the deltas that wait for a slow reader.
                let mut rest = delta.as_str();
                while !rest.is_empty() {
                    let piece;
                    (piece, rest) = rest.split_at(first_piece(rest));
                    self.deltas += 1;
                    sum.piece(self.deltas, piece.as_bytes());
                }
                self.text += &delta;
            }
            "tool-input-available" => {
                self.tool = json!({ "type": "tool-add", "state": "output-available", "toolCallId": chunk.tool_call_id, "input": chunk.input });
            }
            "tool-output-available" => self.tool["output"] = json!(chunk.output),
            kind => assert_ne!(kind, "error"),
        }
    }
}

/// The length of the model's first delta in `text`.
fn first_piece(text: &str) -> usize {
    if let [STAMP, rest @ ..] = text.as_bytes() {
        return 1 + rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    }
    let words = words::WORDS.iter().filter(|word| text.starts_with(*word));
    words.map(|word| word.len()).max().expect("a known word")
}

async fn converse(args: Args, turns: Vec<u64>) -> Checksum {
    let tcp = tokio::net::TcpStream::connect(&args.base_url)
        .await
        .unwrap();
    let (mut http, connection) = handshake(TokioIo::new(tcp)).await.unwrap();
    tokio::spawn(connection);
    let mut sum = Checksum::default();
    let mut messages = Vec::new();
    for turn in turns {
        let text = |text: String| json!({ "type": "text", "text": text });
        messages.push(json!({ "id": format!("u{turn}"), "role": "user", "parts": [text(contract::prompt(turn))] }));
        let body = json!({ "id": args.conversation(turn).to_string(), "messages": messages });
        let request = Request::post("/api/chat")
            .header("host", &args.base_url)
            .header("content-type", "application/json")
            .body(Full::<Bytes>::from(body.to_string()));
        http.ready().await.unwrap();
        let mut reply = http.send_request(request.unwrap()).await.unwrap();
        assert_eq!(reply.status(), 200);

        let mut answer = Answer::default();
        let mut unread = Vec::new();
        while let Some(frame) = reply.frame().await {
            unread.extend_from_slice(&frame.unwrap().into_data().unwrap());
            while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                if unread.starts_with(b"data: {") {
                    answer.add(
                        serde_json::from_slice(&unread["data: ".len()..end]).unwrap(),
                        &mut sum,
                    );
                }
                unread.drain(..=end);
            }
        }
        let step = json!({ "type": "step-start" });
        let parts = json!([step, answer.tool, step, text(answer.text)]);
        messages.push(json!({ "id": format!("a{turn}"), "role": "assistant", "parts": parts }));
        sum.turns += 1;
    }
    sum
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse(&["paced"]);
    args.run(|turns| converse(args.clone(), turns)).await;
}
