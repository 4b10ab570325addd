//! One run of a workload: what each request must hold, and what it is answered.

use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::contract::{self, CONVERSATION_TURNS, Checksum, HISTORY_LEN, INSTRUCTIONS, TOOLS};
use crate::wire::{Body, Chat, MODEL, Message, chunk, delta, respond, respond_json, usage};
use crate::words::WORDS;

const STREAM_DELTAS: usize = 500;
const HOLD_DELTAS: usize = 40;
const HOLD_GAP: Duration = Duration::from_millis(100);
const HOLD_LIMIT: Duration = Duration::from_secs(240);

macro_rules! ensure {
    ($ok:expr, $($why:tt)+) => { if !$ok { return Err(format!($($why)+)); } };
}
pub(crate) use ensure;

pub struct Run {
    pub nonce: u64,
    history: Vec<String>,
    /// One SSE event for each of `WORDS`.
    pub events: Rc<[Bytes]>,
    /// For each turn: 0 not seen, 1 tool call sent, 2 answered.
    pub stage: Vec<u8>,
    /// The tool calls that the running job has been sent.
    pub job_rounds: usize,
    pub requests: u64,
    pub http2_requests: u64,
    pub request_bytes: u64,
    pub connections: u64,
    pub rejected: u64,
    pub first_error: Option<String>,
    pub expected: Checksum,
    /// How many `hold` streams are open. None of them ends until all are.
    held: watch::Sender<u64>,
}

pub fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d049bb133111eb);
    x ^ (x >> 31)
}

impl Run {
    pub fn new(turns: u64) -> Run {
        let nonce = mix(SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .expect("clock")
            .as_nanos() as u64);
        Run {
            nonce,
            history: (0..HISTORY_LEN).map(contract::history_text).collect(),
            events: WORDS
                .iter()
                .map(|w| delta(nonce, &json!({"content": w}).to_string(), "null"))
                .collect(),
            stage: vec![0; turns as usize + 1],
            job_rounds: 0,
            requests: 0,
            http2_requests: 0,
            request_bytes: 0,
            connections: 0,
            rejected: 0,
            first_error: None,
            expected: Checksum::default(),
            held: watch::Sender::new(0),
        }
    }

    /// The call id and the two operands of a turn's tool call.
    pub fn call(&self, turn: u64) -> (String, u64, u64) {
        let h = mix(self.nonce ^ turn);
        (
            format!("call_Zt4Qe8Lm{h:016x}"),
            1_000_000 + h % 1_000_000,
            1_000_000 + (h >> 32) % 1_000_000,
        )
    }

    pub fn answer(&self, turn: u64) -> String {
        let (_, a, b) = self.call(turn);
        format!(
            "Your last two orders come to {} cents in total. That includes shipping and tax, and both \
             parcels have left the depot. Is there anything else you would like me to check?",
            a + b
        )
    }

    pub fn check_call(&self, turn: u64, call: &Message, result: &Message) -> Result<(), String> {
        let (id, a, b) = self.call(turn);
        let sent = &call.tool_calls[0];
        let args: Value =
            serde_json::from_str(sent["function"]["arguments"].as_str().unwrap_or(""))
                .unwrap_or_default();
        ensure!(
            call.role == "assistant" && sent["id"] == *id && sent["function"]["name"] == "add",
            "turn {turn}: the tool call is not sent back"
        );
        ensure!(
            args["a"] == a && args["b"] == b,
            "turn {turn}: the tool call's arguments changed"
        );
        ensure!(
            result.role == "tool" && result.tool_call_id == Some(id),
            "turn {turn}: no result for the tool call"
        );
        ensure!(
            result.text().contains(&(a + b).to_string()),
            "turn {turn}: wrong tool result {:?}",
            result.text()
        );
        Ok(())
    }

    fn check_past(&self, workload: &str, turn: u64, past: &[Message]) -> Result<(), String> {
        let earlier = turn.saturating_sub(1) % CONVERSATION_TURNS;
        let want = match workload {
            "history" => HISTORY_LEN,
            "sqlite" => earlier as usize * 4,
            _ => 0,
        };
        ensure!(
            past.len() == want,
            "turn {turn}: {} earlier messages, expected {want}",
            past.len()
        );
        if workload == "history" {
            for (k, m) in past.iter().enumerate() {
                let same = m.role == ["user", "assistant"][k % 2] && m.text() == self.history[k];
                ensure!(same, "turn {turn}: history message {k} differs");
            }
        } else {
            for (t, m) in (turn - earlier..).zip(past.chunks(4)) {
                ensure!(
                    m[0].role == "user" && m[0].text() == contract::prompt(t),
                    "stored prompt {t} differs"
                );
                self.check_call(t, &m[1], &m[2])?;
                ensure!(
                    m[3].role == "assistant" && m[3].text() == self.answer(t),
                    "stored answer {t} differs"
                );
            }
        }
        Ok(())
    }

    /// The turn whose prompt `message` is.
    pub fn turn_of(&self, message: &Message) -> Result<u64, String> {
        let text = message.text();
        text.strip_prefix("Turn ")
            .and_then(|rest| rest.split(':').next()?.parse().ok())
            .filter(|&t| t < self.stage.len() as u64 && text == contract::prompt(t))
            .ok_or_else(|| format!("unexpected prompt {text:?}"))
    }

    pub fn chat(&mut self, body: &[u8]) -> Result<Response<Body>, String> {
        let chat: Chat =
            serde_json::from_slice(body).map_err(|e| format!("bad request JSON: {e}"))?;
        let workload = chat.model.strip_prefix("bench-").unwrap_or("");
        match workload {
            "paced" => return self.paced(&chat, body.len() / 4),
            "job" => return self.job(&chat, body.len() / 4),
            _ => {}
        }
        let streaming = matches!(workload, "stream" | "hold");
        ensure!(
            streaming || matches!(workload, "tool" | "history" | "sqlite"),
            "unknown model {}",
            chat.model
        );
        ensure!(
            chat.stream.unwrap_or(false) == streaming,
            "`stream` must be {streaming}"
        );

        let messages = after_instructions(&chat)?;
        let at = messages
            .iter()
            .rposition(|m| m.role == "user")
            .ok_or("no user message")?;
        let turn = self.turn_of(&messages[at])?;
        self.check_past(workload, turn, &messages[..at])?;

        if !streaming {
            check_tools(&chat)?;
        }

        let prompt_tokens = body.len() / 4;
        let (message, finish) = match (&messages[at + 1..], self.stage[turn as usize]) {
            ([], 0) if streaming => {
                self.stage[turn as usize] = 2;
                let with_usage = chat.stream_options["include_usage"] == true;
                return Ok(self.stream(
                    turn,
                    workload == "hold",
                    with_usage.then_some(prompt_tokens),
                ));
            }
            ([], 0) => {
                let (id, a, b) = self.call(turn);
                let function = format!(r#"{{"name":"add","arguments":"{{\"a\":{a},\"b\":{b}}}"}}"#);
                let call = format!(r#"{{"id":"{id}","type":"function","function":{function}}}"#);
                (
                    format!(r#""content":null,"tool_calls":[{call}]"#),
                    "tool_calls",
                )
            }
            ([call, result], 1) => {
                self.check_call(turn, call, result)?;
                let answer = self.answer(turn);
                self.expected.turns += 1;
                self.expected.piece(1, answer.as_bytes());
                (format!(r#""content":"{answer}""#), "stop")
            }
            _ => return Err(format!("turn {turn}: repeated or out of order")),
        };
        self.stage[turn as usize] += 1;
        Ok(self.whole_reply(&message, finish, prompt_tokens))
    }

    pub fn whole_reply(&self, message: &str, finish: &str, prompt_tokens: usize) -> Response<Body> {
        respond_json(
            200,
            format!(
                "{{\"id\":\"chatcmpl-BqX7mK2vTn9Lw{:016x}\",\"object\":\"chat.completion\",\"created\":1750000000,\
                 \"model\":\"{MODEL}\",\"choices\":[{{\"index\":0,\"message\":{{\"role\":\"assistant\",{message},\
                 \"refusal\":null,\"annotations\":[]}},\"logprobs\":null,\"finish_reason\":\"{finish}\"}}],\
                 \"usage\":{},\"service_tier\":\"default\",\"system_fingerprint\":\"fp_34a54ae93c\"}}",
                mix(self.nonce ^ self.requests),
                usage(prompt_tokens, 40)
            ),
        )
    }

    fn stream(&mut self, turn: u64, hold: bool, prompt_tokens: Option<usize>) -> Response<Body> {
        let deltas = if hold { HOLD_DELTAS } else { STREAM_DELTAS };
        let offset = (mix(self.nonce ^ turn) % 1000) as usize;
        let mut events = Vec::with_capacity(deltas + 4);
        events.push(delta(
            self.nonce,
            r#"{"role":"assistant","content":"","refusal":null}"#,
            "null",
        ));
        for k in 1..=deltas {
            let word = (offset + k) % WORDS.len();
            self.expected.piece(k as u64, WORDS[word].as_bytes());
            events.push(self.events[word].clone());
        }
        events.push(delta(self.nonce, "{}", "\"stop\""));
        events.extend(prompt_tokens.map(|n| chunk(self.nonce, "", &usage(n, deltas))));
        events.push(Bytes::from_static(b"data: [DONE]\n\n"));
        self.expected.turns += 1;

        let all = self.stage.len() as u64 - 1;
        let gate = (hold && turn > 0).then(|| {
            self.held.send_if_modified(|n| {
                *n += 1;
                *n == all
            });
            self.held.subscribe()
        });
        // One frame for each event, so each is its own HTTP chunk.
        let frames = stream::unfold(
            (events.into_iter().enumerate(), gate),
            move |(mut events, mut gate)| async move {
                let (k, event) = events.next()?;
                if let Some(gate) = gate.as_mut().filter(|_| k <= deltas) {
                    if k == deltas / 2 {
                        // If the other streams never come, the answer is cut short and the checksum
                        // fails.
                        tokio::time::timeout(HOLD_LIMIT, gate.wait_for(|&n| n == all))
                            .await
                            .ok()?
                            .ok()?;
                    }
                    tokio::time::sleep(HOLD_GAP).await;
                }
                Some((Ok(Frame::data(event)), (events, gate)))
            },
        );
        respond(
            200,
            "text/event-stream; charset=utf-8",
            StreamBody::new(frames).boxed_unsync(),
        )
    }
}

pub fn after_instructions(chat: &Chat) -> Result<&[Message], String> {
    let (system, messages) = chat.messages.split_first().ok_or("no messages")?;
    // adk-rust sends them in the user's role.
    ensure!(
        matches!(system.role.as_str(), "system" | "developer" | "user")
            && system.text().contains(INSTRUCTIONS),
        "the first message is not the instructions"
    );
    Ok(messages)
}

pub fn check_tools(chat: &Chat) -> Result<(), String> {
    let tools = chat.tools.as_array().map_or(&[][..], Vec::as_slice);
    ensure!(
        tools.len() == TOOLS.len(),
        "{} tools, expected {}",
        tools.len(),
        TOOLS.len()
    );
    for (name, description, params) in TOOLS {
        let tool = tools
            .iter()
            .map(|t| &t["function"])
            .find(|f| f["name"] == name);
        let tool = tool.ok_or_else(|| format!("tool {name} is missing"))?;
        ensure!(
            tool["description"] == description,
            "tool {name}: wrong description"
        );
        for (param, kind) in params {
            let sent = &tool["parameters"]["properties"][param]["type"];
            ensure!(
                sent == kind || *kind == "integer" && sent == "number",
                "tool {name}: {param} is not {kind}"
            );
        }
    }
    Ok(())
}
