//! A transcript as the events of one AG-UI run.
//!
//! No event takes a message back or changes it. If that is needed, the run ends with a snapshot.

use callspec_core::Result;
use callspec_http_server::write_event;
use callspec_serve::Answer;
use callspec_serve::thread::{AnswerMessage, Encoder, Status, Thread};
use callspec_serve::transcript::{Content, Part, RequestKind, State, Tool, Transcript};
use serde_json::{Value, json};

use crate::Options;
use crate::request::Fields;
use crate::snapshot::{self, activity, arguments, is_question, outcome_of_pause, result};

pub(crate) struct EventEncoder<T> {
    thread: Thread<T, Options>,
    thread_id: String,
    run_id: String,
    /// By the index of the part.
    sent: Vec<Sent>,
    /// The names of the steps that are open.
    steps: Vec<String>,
    needs_snapshot: bool,
}

/// What the client has of one part.
#[derive(Clone, Default)]
struct Sent {
    is_there: bool,
    is_text_open: bool,
    text_bytes: usize,
    /// The id of its tool call, until that is closed.
    open_call: Option<String>,
    arguments: String,
    has_result: bool,
    step: Option<String>,
    activity: Option<Value>,
}

impl<T: Answer> EventEncoder<T> {
    pub(crate) fn new(thread: Thread<T, Options>, fields: &Fields) -> Self {
        Self {
            thread,
            thread_id: fields.thread_id.clone(),
            run_id: fields.run_id.clone(),
            sent: Vec::new(),
            steps: Vec::new(),
            needs_snapshot: false,
        }
    }

    /// A run that only gives the thread's messages, and what it waits for if it is `paused`.
    pub(crate) async fn snapshot_run(&self, paused: Option<&AnswerMessage>) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        write_event(&mut out, &self.run_event("RUN_STARTED", None));
        self.write_snapshot(&mut out).await?;
        write_event(
            &mut out,
            &self.run_event("RUN_FINISHED", paused.map(outcome_of_pause)),
        );
        Ok(out)
    }

    async fn write_snapshot(&self, out: &mut Vec<u8>) -> Result<()> {
        let messages = snapshot::messages(&self.thread).await?;
        // The client appends what it does not know, so an empty one first makes the order ours.
        for messages in [&[][..], &messages] {
            write_event(
                out,
                &json!({ "type": "MESSAGES_SNAPSHOT", "messages": messages }),
            );
        }
        Ok(())
    }

    fn run_event(&self, kind: &str, outcome: Option<Value>) -> Value {
        let mut event = json!({ "type": kind, "threadId": self.thread_id, "runId": self.run_id });
        if let Some(outcome) = outcome {
            event["outcome"] = outcome;
        }
        event
    }

    fn show(&mut self, out: &mut Vec<u8>, id: &str, index: usize, part: &Part) {
        let sent = &mut self.sent[index];
        if !part.is_public() && !sent.is_there {
            return;
        }
        self.needs_snapshot |= !part.is_public();
        let is_running = part.state == State::Running;
        match &part.content {
            Content::Phase(label) => sent.step(out, &mut self.steps, label, is_running),
            Content::Text(text) => sent.text(out, "assistant", id, text, is_running),
            Content::Reasoning(text) => sent.text(out, "reasoning", id, text, is_running),
            Content::Tool(tool) if !is_question(tool) => {
                self.needs_snapshot |= !sent.tool(out, id, tool, part.state)
            }
            _ => {}
        }
        if let Some((kind, content)) =
            activity(id, part).filter(|(_, it)| sent.activity.as_ref() != Some(it))
        {
            let id = format!("{id}_{kind}");
            write_event(
                out,
                &json!({ "type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": kind, "content": content }),
            );
            sent.activity = Some(content);
        }
        sent.is_there = true;
    }
}

impl<T: Answer> Encoder for EventEncoder<T> {
    fn start(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage, transcript: &mut Transcript) {
        // The client has what came before the pause.
        self.update(&mut Vec::new(), answer, transcript);
        self.sent.iter_mut().for_each(|sent| sent.open_call = None);
        write_event(out, &self.run_event("RUN_STARTED", None));
    }

    fn update(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage, transcript: &mut Transcript) {
        self.sent.resize(transcript.parts().len(), Sent::default());
        while let Some(index) = transcript.next_change() {
            let part = &transcript.parts()[index];
            self.show(out, &answer.id_of(part), index, part);
        }
    }

    fn custom(&mut self, out: &mut Vec<u8>, name: &str, data: &Value) {
        write_event(
            out,
            &json!({ "type": "CUSTOM", "name": name, "value": data }),
        );
    }

    async fn finish(&mut self, out: &mut Vec<u8>, answer: &AnswerMessage) {
        // A call that waits with its turn, and asks nothing itself.
        for sent in &mut self.sent {
            if let Some(id) = sent.open_call.take() {
                write_event(out, &json!({ "type": "TOOL_CALL_END", "toolCallId": id }));
            }
        }
        if self.needs_snapshot {
            // If the store fails, the client keeps what was taken back until it reloads.
            let _ = self.write_snapshot(out).await;
        }
        let outcome = match &answer.status {
            Status::Failed(failure) => {
                let error = json!({ "type": "RUN_ERROR", "message": failure.message, "code": failure.code });
                return write_event(out, &error);
            }
            Status::Paused => outcome_of_pause(answer),
            Status::Done => json!({ "type": "success" }),
            Status::Stopped | Status::Running => json!({ "type": "cancelled" }),
        };
        write_event(out, &self.run_event("RUN_FINISHED", Some(outcome)));
    }
}

impl Sent {
    fn step(&mut self, out: &mut Vec<u8>, open: &mut Vec<String>, label: &str, is_running: bool) {
        // One that has come and gone since the last update is shown too.
        if self.step.is_none() && (is_running || !self.is_there) {
            // The client tells open steps apart by their names.
            let numbered = (2..).map(|number| format!("{label} ({number})"));
            let name = [label.to_owned()]
                .into_iter()
                .chain(numbered)
                .find(|name| !open.contains(name));
            write_event(out, &json!({ "type": "STEP_STARTED", "stepName": name }));
            open.extend(name.clone());
            self.step = name;
        }
        if let Some(name) = self.step.take_if(|_| !is_running) {
            write_event(out, &json!({ "type": "STEP_FINISHED", "stepName": name }));
            open.retain(|other| *other != name);
        }
    }

    fn text(&mut self, out: &mut Vec<u8>, role: &str, id: &str, text: &str, is_running: bool) {
        let is_reasoning = role == "reasoning";
        let kind = if is_reasoning {
            "REASONING_MESSAGE"
        } else {
            "TEXT_MESSAGE"
        };
        if let Some(more) = text.get(self.text_bytes..).filter(|more| !more.is_empty()) {
            if !std::mem::replace(&mut self.is_text_open, true) {
                if is_reasoning {
                    write_event(out, &json!({ "type": "REASONING_START", "messageId": id }));
                }
                write_event(
                    out,
                    &json!({ "type": format!("{kind}_START"), "messageId": id, "role": role }),
                );
            }
            write_event(
                out,
                &json!({ "type": format!("{kind}_CONTENT"), "messageId": id, "delta": more }),
            );
            self.text_bytes = text.len();
        }
        if !is_running && std::mem::take(&mut self.is_text_open) {
            write_event(
                out,
                &json!({ "type": format!("{kind}_END"), "messageId": id }),
            );
            if is_reasoning {
                write_event(out, &json!({ "type": "REASONING_END", "messageId": id }));
            }
        }
    }

    /// Returns false if the client has arguments that are not the call's.
    fn tool(&mut self, out: &mut Vec<u8>, id: &str, tool: &Tool, state: State) -> bool {
        if !self.is_there {
            let parent = format!("{id}_call");
            let start = json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool.name, "parentMessageId": parent });
            write_event(out, &start);
            self.open_call = Some(id.to_owned());
        }
        // Hidden arguments are shown after all if the call comes to ask something of the page.
        let is_shown_whole = tool.has_started && tool.arguments.is_some();
        let is_final = is_shown_whole
            || tool.request.is_some()
            || !matches!(state, State::Running | State::Waiting);
        let written = if is_final {
            arguments(tool)
        } else {
            tool.arguments.as_deref().unwrap_or_default()
        };
        if self.open_call.is_some()
            && let Some(more) = written
                .strip_prefix(&self.arguments)
                .filter(|more| !more.is_empty())
        {
            write_event(
                out,
                &json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": more }),
            );
            self.arguments.push_str(more);
        }
        if self.open_call.take_if(|_| is_final).is_some() {
            write_event(out, &json!({ "type": "TOOL_CALL_END", "toolCallId": id }));
        }
        let is_the_pages = tool
            .request
            .as_ref()
            .is_some_and(|request| request.kind == RequestKind::BrowserTool);
        if let Some(content) = result(tool, state).filter(|_| !is_the_pages && !self.has_result) {
            let result_id = format!("{id}_result");
            write_event(
                out,
                &json!({ "type": "TOOL_CALL_RESULT", "messageId": result_id, "toolCallId": id, "content": content }),
            );
            self.has_result = true;
        }
        !is_final || serde_json::from_str::<Value>(&self.arguments).ok() == Some(tool.input())
    }
}
