//! The workloads that are like real use: paced conversations, and a long job.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::Response;
use hyper::body::Frame;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::contract::{self, JOB_ROUNDS, PACED_TURNS, STAMP};
use crate::run::{Run, after_instructions, check_tools, ensure, mix};
use crate::wire::{Body, Chat, chunk, delta, respond, usage};
use crate::words::WORDS;

const DELTAS: usize = 200;
const GAP: Duration = Duration::from_millis(20);
const DELTAS_PER_STAMP: usize = 10;
/// Before a reply's first event. It differs by turn, so that conversations do not keep step.
const LONGEST_WAIT_MICROS: u64 = 400_000;
const MESSAGES_PER_TURN: usize = 4;
const RESULT_BYTES: std::ops::Range<u64> = 5_000..50_000;

/// An event of a stream.
enum Event {
    Fixed(Bytes),
    /// A delta with the time at which it is sent.
    Stamp,
}

impl Run {
    pub fn paced(&mut self, chat: &Chat, prompt_tokens: usize) -> Result<Response<Body>, String> {
        ensure!(chat.stream == Some(true), "`stream` must be true");
        check_tools(chat)?;
        let messages = after_instructions(chat)?;
        let at = messages.iter().rposition(|message| message.role == "user");
        let (past, own) = messages.split_at(at.ok_or("no user message")?);
        let turn = self.turn_of(&own[0])?;
        let earlier = turn.saturating_sub(1) % PACED_TURNS;
        ensure!(
            past.len() == earlier as usize * MESSAGES_PER_TURN,
            "turn {turn}: {} earlier messages",
            past.len()
        );
        for (turn, messages) in (turn - earlier..).zip(past.chunks(MESSAGES_PER_TURN)) {
            self.check_call(turn, &messages[1], &messages[2])?;
            ensure!(
                messages[3].text().len() > DELTAS,
                "answer {turn} is not kept"
            );
        }

        let (mut events, finish) = match (&own[1..], self.stage[turn as usize]) {
            ([], 0) => (self.call_events(turn), "\"tool_calls\""),
            ([call, result], 1) => {
                self.check_call(turn, call, result)?;
                (self.answer_events(turn), "\"stop\"")
            }
            _ => return Err(format!("turn {turn}: repeated or out of order")),
        };
        self.stage[turn as usize] += 1;
        let mut end = delta(self.nonce, "{}", finish).to_vec();
        if chat.stream_options["include_usage"] == true {
            end.extend(chunk(self.nonce, "", &usage(prompt_tokens, events.len())));
        }
        end.extend(b"data: [DONE]\n\n");
        events.push(Event::Fixed(end.into()));
        Ok(self.pace(turn, events))
    }

    fn call_events(&self, turn: u64) -> Vec<Event> {
        let (id, a, b) = self.call(turn);
        let piece = |text: String| {
            let function = json!({ "arguments": text });
            format!(r#"{{"tool_calls":[{{"index":0,"function":{function}}}]}}"#)
        };
        let call = format!(
            r#"{{"index":0,"id":"{id}","type":"function","function":{{"name":"add","arguments":""}}}}"#
        );
        let opening = format!(r#"{{"role":"assistant","content":null,"tool_calls":[{call}]}}"#);
        let deltas = [
            opening,
            piece(format!(r#"{{"a":{a},"#)),
            piece(format!(r#""b":{b}}}"#)),
        ];
        deltas
            .map(|json| Event::Fixed(delta(self.nonce, &json, "null")))
            .into()
    }

    fn answer_events(&mut self, turn: u64) -> Vec<Event> {
        let opening = r#"{"role":"assistant","content":"","refusal":null}"#;
        let mut events = vec![Event::Fixed(delta(self.nonce, opening, "null"))];
        let offset = (mix(self.nonce ^ turn) % 1000) as usize;
        // The warm-up need not take long.
        let deltas = if turn == 0 {
            DELTAS_PER_STAMP - 1
        } else {
            DELTAS
        };
        for k in 1..=deltas {
            let word = (offset + k) % WORDS.len();
            if k % DELTAS_PER_STAMP == 0 {
                self.expected.piece(k as u64, b"");
                events.push(Event::Stamp);
            } else {
                self.expected.piece(k as u64, WORDS[word].as_bytes());
                events.push(Event::Fixed(self.events[word].clone()));
            }
        }
        self.expected.turns += 1;
        events
    }

    fn pace(&self, turn: u64, events: Vec<Event>) -> Response<Body> {
        let nonce = self.nonce;
        let start = Instant::now() + Duration::from_micros(mix(turn) % LONGEST_WAIT_MICROS);
        let frames = stream::iter((0..).zip(events)).then(move |(k, event)| async move {
            sleep_until(start + GAP * k).await;
            Ok(Frame::data(match event {
                Event::Fixed(bytes) => bytes,
                Event::Stamp => {
                    let stamp = format!("{}{}", char::from(STAMP), contract::now_micros());
                    delta(nonce, &json!({ "content": stamp }).to_string(), "null")
                }
            }))
        });
        respond(
            200,
            "text/event-stream; charset=utf-8",
            StreamBody::new(frames).boxed_unsync(),
        )
    }

    /// A request that ends with neither the prompt nor a result is taken to ask for a summary.
    pub fn job(&mut self, chat: &Chat, prompt_tokens: usize) -> Result<Response<Body>, String> {
        check_tools(chat)?;
        let last = after_instructions(chat)?.last().ok_or("no message")?;
        let turn = self.stage.iter().position(|stage| *stage != 2);
        let turn = turn.ok_or("every turn is done")?;
        if last.role == "tool" {
            let (query, bytes) = job_call(self.job_rounds);
            let is_right = last.text().contains(&query) && last.text().len() >= bytes;
            ensure!(is_right, "round {}: wrong tool result", self.job_rounds);
        } else if self.turn_of(last) != Ok(turn as u64) {
            let summary = "The pages so far say that returns are free. ".repeat(90);
            let message = format!(r#""content":"<summary>{summary}</summary>""#);
            return Ok(self.job_reply(chat, &message, "stop", prompt_tokens));
        }

        if self.job_rounds == if turn == 0 { 1 } else { JOB_ROUNDS } {
            let answer = self.answer(turn as u64);
            self.stage[turn] = 2;
            self.job_rounds = 0;
            self.expected.turns += 1;
            self.expected.piece(1, answer.as_bytes());
            return Ok(self.job_reply(
                chat,
                &format!(r#""content":"{answer}""#),
                "stop",
                prompt_tokens,
            ));
        }
        self.job_rounds += 1;
        let (id, ..) = self.call(self.requests);
        let (query, bytes) = job_call(self.job_rounds);
        let arguments = format!(r#"{{"query":"{query}","limit":{bytes}}}"#);
        let function = json!({ "name": "search_docs", "arguments": arguments });
        let index = if chat.stream == Some(true) {
            r#""index":0,"#
        } else {
            ""
        };
        let call = format!(r#"{{{index}"id":"{id}","type":"function","function":{function}}}"#);
        let message = format!(r#""content":null,"tool_calls":[{call}]"#);
        Ok(self.job_reply(chat, &message, "tool_calls", prompt_tokens))
    }

    /// adk-rust always asks for a stream, and gets the reply in one event.
    fn job_reply(
        &self,
        chat: &Chat,
        message: &str,
        finish: &str,
        prompt_tokens: usize,
    ) -> Response<Body> {
        if chat.stream != Some(true) {
            return self.whole_reply(message, finish, prompt_tokens);
        }
        let events = [
            delta(
                self.nonce,
                &format!(r#"{{"role":"assistant",{message}}}"#),
                "null",
            ),
            delta(self.nonce, "{}", &format!("{finish:?}")),
            Bytes::from_static(b"data: [DONE]\n\n"),
        ];
        respond(
            200,
            "text/event-stream; charset=utf-8",
            Full::from(events.concat()).boxed_unsync(),
        )
    }
}

/// The query of a round, and the size of its result.
fn job_call(round: usize) -> (String, usize) {
    let bytes = RESULT_BYTES.start + mix(round as u64) % (RESULT_BYTES.end - RESULT_BYTES.start);
    (format!("page {round}."), bytes as usize)
}
