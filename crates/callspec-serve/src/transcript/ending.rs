//! Settling a transcript when its run has ended.

use callspec_core::{Pending, ToolResult};
use serde::Serialize;

use super::narrator::{Message, Narrator};
use super::{Content, Part, State, Tool};

impl Narrator {
    /// For a turn that has succeeded. Returns the part that has the flow's answer as its text.
    pub fn end_with_answer(&mut self, answer: &impl Serialize) -> Option<usize> {
        self.remove_lost_messages();
        let json = serde_json::to_string_pretty(answer).unwrap_or_default();
        let part = (json != "null").then(|| self.show_answer(&json)).flatten();
        self.settle(State::Done, &[]);
        part
    }

    /// For a turn that was stopped, and keeps its text.
    pub fn end_stopped(&mut self) {
        self.remove_lost_messages();
        let is_blank = |part: &usize| {
            self.transcript
                .text(*part)
                .is_some_and(|text| text.trim().is_empty())
        };
        let blank = Vec::from_iter(
            self.messages
                .iter()
                .map(|message| message.part)
                .filter(is_blank),
        );
        self.retract(|message| blank.contains(&message.part));
        self.settle(State::Failed, &[]);
    }

    /// For a turn that has paused.
    pub fn end_paused(&mut self, waiting: &[Pending]) {
        self.remove_lost_messages();
        let requests = Vec::from_iter(waiting.iter().map(|pending| self.add_request(pending)));
        self.settle(State::Waiting, &requests);
        // A run that has added nothing must not part what still waits from the end of the answer.
        let parts = &self.transcript.parts;
        if let Some(last) = parts.iter().rposition(Part::is_public)
            && parts[last].content == Content::Run
        {
            self.transcript.set_state(last, State::Removed);
        }
    }

    /// For a turn that has failed. If it `keeps_text`, that stays though the model will not remember
    /// it.
    pub fn end_failed(&mut self, keeps_text: bool) {
        self.lose(|_| true);
        if !keeps_text {
            self.remove_lost_messages();
        }
        self.settle(State::Failed, &[]);
    }

    /// For the tool calls with these `results`, which the turn's end had cut short and which have
    /// succeeded all the same. Returns the indices of their parts.
    pub fn finish_late(&mut self, results: &[ToolResult]) -> Vec<usize> {
        let mut late = Vec::new();
        for result in results {
            let is_its_call =
                |tool: &Tool| tool.call_id == result.call_id && tool.name == result.name;
            let parts = &self.transcript.parts;
            if let Some(index) = parts
                .iter()
                .rposition(|part| part.tool().is_some_and(is_its_call))
                && parts[index].state == State::Failed
                && parts[index]
                    .tool()
                    .is_some_and(|tool| tool.result.is_none())
            {
                self.set_result(index, &result.text, State::Done);
                late.push(index);
            }
        }
        late
    }

    /// Leaves nothing running, and nothing waiting unless `state` is that. `requests` stay open.
    fn settle(&mut self, state: State, requests: &[usize]) {
        for index in (0..self.transcript.parts.len()).filter(|index| !requests.contains(index)) {
            let part = &self.transcript.parts[index];
            if !matches!(part.state, State::Running | State::Waiting) {
                continue;
            }
            let settled = match &part.content {
                Content::Text(_) | Content::Reasoning(_) => State::Done,
                // A preview of a call that was never made.
                Content::Tool(tool)
                    if !tool.has_started && tool.request.is_none() && state != State::Failed =>
                {
                    State::Removed
                }
                // A step has no events but its decision.
                Content::Tool(tool)
                    if let Some(request) = &tool.request
                        && !tool.has_started =>
                {
                    match request.is_granted {
                        Some(true) if state != State::Failed => State::Done,
                        None if state == State::Done => State::Done,
                        _ => State::Failed,
                    }
                }
                _ => state,
            };
            self.transcript.set_state(index, settled);
        }
    }

    /// Makes the answer the text of one part, and of no other.
    fn show_answer(&mut self, json: &str) -> Option<usize> {
        let plain: Option<String> = serde_json::from_str(json).ok();
        let is_plain = plain.is_some();
        let text = plain.unwrap_or_else(|| format!("```json\n{json}\n```"));
        let is_part_of_it = |shown: &str| {
            let looks_like_json = shown.trim_start().starts_with(['{', '`']);
            text.contains(shown.trim()) || (!is_plain && looks_like_json)
        };
        let shown = self
            .unmatched
            .iter()
            .copied()
            .chain(self.messages.iter().map(|message| message.part));
        let mut texts = shown.filter_map(|part| Some((part, self.transcript.text(part)?)));
        if let Some((part, shown)) = texts.rfind(|(_, shown)| is_part_of_it(shown)) {
            if let Some(rest) = text.strip_prefix(shown) {
                self.transcript.append(part, rest);
                return Some(part);
            }
            self.retract(|message| message.part == part);
        }
        if text.trim().is_empty() {
            return None;
        }
        let part = self.transcript.add(Content::Text(text), None);
        self.messages.push(Message {
            part,
            call: None,
            phase: None,
        });
        Some(part)
    }
}
