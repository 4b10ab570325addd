//! A transcript as the chunks of the SDK's UI message stream.
//!
//! Each run of the turn is one step. The only way to take a part back is to empty the step, so the
//! rest of the step is then sent again.

use callspec_http_server::write_event;
use callspec_serve::thread::{AnswerMessage, Encoder, Status};
use callspec_serve::transcript::{Content, Part, State, Tool, Transcript};
use serde::Serialize;
use serde_json::{Value, json};

use crate::history::{
    approval, metadata, output, plain_part, tool_state, waits_for_page, without_nulls,
};

pub(crate) struct ChunkEncoder {
    /// Whether the client has the message up to this run.
    is_continuation: bool,
    /// By the index of the part.
    sent: Vec<Sent>,
    /// The index of the part with which the open step has started.
    step: Option<usize>,
    /// That of a run that has shown nothing yet. The SDK's helpers look only at the last step for
    /// what is answered, so a run that pauses again at once must not start one.
    due_step: Option<usize>,
}

/// What the client has of one part.
#[derive(Clone, Default)]
struct Sent {
    is_there: bool,
    /// Of its text or arguments.
    bytes: usize,
    is_text_open: bool,
    /// A tool's state, and whether the page has to give its result.
    tool: Option<(&'static str, bool)>,
    plain: Option<Value>,
}

/// The one chunk that comes for every token.
#[derive(Serialize)]
struct Delta<'a> {
    r#type: &'a str,
    id: &'a str,
    delta: &'a str,
}

impl ChunkEncoder {
    pub(crate) fn for_whole_message() -> Self {
        Self {
            is_continuation: false,
            sent: Vec::new(),
            step: None,
            due_step: None,
        }
    }

    pub(crate) fn for_continuation() -> Self {
        Self {
            is_continuation: true,
            ..Self::for_whole_message()
        }
    }

    fn show(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage, index: usize, part: &Part) {
        if !std::mem::replace(&mut self.sent[index].is_there, true) {
            self.start_due_step(out);
            self.due_step = (part.content == Content::Run).then_some(index);
        }
        let sent = &mut self.sent[index];
        let is_running = part.state == State::Running;
        match &part.content {
            Content::Run => {}
            Content::Text(text) => sent.text(out, TEXT, index, text, is_running),
            Content::Reasoning(text) => sent.text(out, REASONING, index, text, is_running),
            content => {
                let id = answer.id_of(part);
                if let Content::Tool(tool) = content {
                    sent.tool(out, &id, tool, part.state);
                }
                if let Some(plain) =
                    plain_part(&id, part).filter(|plain| sent.plain.as_ref() != Some(plain))
                {
                    write_event(out, &plain);
                    sent.plain = Some(plain);
                }
            }
        }
    }

    fn start_due_step(&mut self, out: &mut Vec<u8>) {
        if let Some(index) = self.due_step.take() {
            self.end_step(out);
            self.step = Some(index);
            write_event(out, &json!({ "type": "start-step" }));
        }
    }

    fn end_step(&mut self, out: &mut Vec<u8>) {
        if self.step.take().is_some() {
            write_event(out, &json!({ "type": "finish-step" }));
        }
    }
}

impl Encoder for ChunkEncoder {
    fn start(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage, transcript: &mut Transcript) {
        if self.is_continuation {
            self.update(&mut Vec::new(), answer, transcript);
            (self.step, self.due_step) = (None, None);
        }
        write_event(
            out,
            &json!({ "type": "start", "messageId": answer.id, "messageMetadata": metadata(answer) }),
        );
    }

    fn update(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage, transcript: &mut Transcript) {
        self.sent.resize(transcript.parts().len(), Sent::default());
        let mut changed = Vec::from_iter(std::iter::from_fn(|| transcript.next_change()));
        let parts = transcript.parts();
        self.due_step.take_if(|index| !parts[*index].is_public());
        let is_taken_back =
            |index: &usize| self.sent[*index].is_there && !parts[*index].is_public();
        if let Some(step) = self.step
            && changed
                .iter()
                .any(|index| *index > step && is_taken_back(index))
        {
            write_event(out, &json!({ "type": "reset-step" }));
            self.sent[step + 1..].fill(Sent::default());
            changed.retain(|index| *index <= step);
            changed.extend(step + 1..parts.len());
            self.due_step = None;
        }
        for index in changed
            .into_iter()
            .filter(|index| parts[*index].is_public())
        {
            self.show(out, answer, index, &parts[index]);
        }
    }

    fn custom(&mut self, out: &mut Vec<u8>, name: &str, data: &Value) {
        write_event(
            out,
            &json!({ "type": format!("data-{name}"), "data": data, "transient": true }),
        );
    }

    async fn finish(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage) {
        self.start_due_step(out);
        self.end_step(out);
        write_event(
            out,
            &json!({ "type": "message-metadata", "messageMetadata": metadata(answer) }),
        );
        let last = match &answer.status {
            Status::Failed(failure) => json!({ "type": "error", "errorText": failure.message }),
            Status::Paused => json!({ "type": "finish", "finishReason": "tool-calls" }),
            Status::Done => json!({ "type": "finish", "finishReason": "stop" }),
            Status::Stopped | Status::Running => {
                json!({ "type": "finish", "finishReason": "other" })
            }
        };
        write_event(out, &last);
        out.extend_from_slice(b"data: [DONE]\n\n");
    }
}

/// The types of the chunks that start, add to and end a kind of text.
type TextChunks = [&'static str; 3];
const TEXT: TextChunks = ["text-start", "text-delta", "text-end"];
const REASONING: TextChunks = ["reasoning-start", "reasoning-delta", "reasoning-end"];

impl Sent {
    fn text(
        &mut self,
        out: &mut Vec<u8>,
        [start, delta, end]: TextChunks,
        index: usize,
        text: &str,
        is_running: bool,
    ) {
        let id = &index.to_string();
        if let Some(more) = text.get(self.bytes..).filter(|more| !more.is_empty()) {
            if !std::mem::replace(&mut self.is_text_open, true) {
                write_event(out, &json!({ "type": start, "id": id }));
            }
            write_event(
                out,
                &Delta {
                    r#type: delta,
                    id,
                    delta: more,
                },
            );
            self.bytes = text.len();
        }
        if !is_running && std::mem::take(&mut self.is_text_open) {
            write_event(out, &json!({ "type": end, "id": id }));
        }
    }

    fn tool(&mut self, out: &mut Vec<u8>, id: &str, tool: &Tool, state: State) {
        let now = (tool_state(tool, state), waits_for_page(tool, state));
        let before = self.tool.replace(now);
        let mut send = |kind: &str, mut chunk: Value| {
            chunk["type"] = kind.into();
            chunk["toolCallId"] = id.into();
            write_event(out, &chunk);
        };
        let (name, is_for_page) = now;
        if name == "input-streaming" {
            if before.is_none() {
                send(
                    "tool-input-start",
                    json!({ "toolName": tool.name, "providerExecuted": true }),
                );
            }
            let written = tool.arguments.as_deref().unwrap_or_default();
            if let Some(more) = written.get(self.bytes..).filter(|more| !more.is_empty()) {
                send("tool-input-delta", json!({ "inputTextDelta": more }));
                self.bytes = written.len();
            }
            return;
        }
        if before == Some(now) {
            return;
        }
        if is_for_page || before.is_none_or(|(name, _)| name == "input-streaming") {
            let input = json!({ "toolName": tool.name, "input": tool.input(), "providerExecuted": !is_for_page });
            send("tool-input-available", input);
        }
        let was_asked = before.is_some_and(|(name, _)| name == "approval-requested");
        if let Some((approval, warning)) = approval(tool)
            && (name == "approval-requested" || name == "output-denied" && !was_asked)
        {
            send(
                "tool-approval-request",
                without_nulls(json!({ "approvalId": approval, "reason": warning })),
            );
        }
        match name {
            "output-available" => send("tool-output-available", json!({ "output": output(tool) })),
            "output-error" => send(
                "tool-output-error",
                json!({ "errorText": tool.error_text() }),
            ),
            "output-denied" => send("tool-output-denied", json!({})),
            _ => {}
        }
    }
}
