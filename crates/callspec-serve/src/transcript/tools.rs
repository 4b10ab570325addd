//! The way of a tool call through a transcript: written, perhaps approved, run, and answered.
//!
//! One call has one part all the way. Its events do not share an id, though: a preview may lack one,
//! and an approval names only the tool and its arguments. So parts are matched by what is known.

use callspec_core::{
    DecisionKind, DecisionRecord, Effect, EffectKind, EffectOutcome, Need, Pending,
};
use serde_json::{Value, json};

use super::narrator::{Call, Narrator};
use super::{Content, Part, Request, RequestKind, State, Tool};
use crate::stored::check_depth;

/// The name under which a question is a tool call.
const ASK: &str = "ask";

impl Narrator {
    fn tool(&self, index: usize) -> Option<&Tool> {
        self.transcript.parts[index].tool()
    }

    /// The first of `indices` that `is_it`.
    fn find_tool(&self, indices: &[usize], is_it: impl Fn(&Tool) -> bool) -> Option<usize> {
        indices
            .iter()
            .copied()
            .find(|index| self.tool(*index).is_some_and(&is_it))
    }

    fn add_tool(&mut self, group: Option<usize>, id: &str, name: &str) -> usize {
        let tool = Tool {
            name: name.to_owned(),
            call_id: id.to_owned(),
            arguments: (self.shows_tool)(name).then(String::new),
            ..Tool::default()
        };
        self.transcript.add(Content::Tool(Box::new(tool)), group)
    }

    pub(super) fn preview_tool(&mut self, call: &mut Call, id: &str, name: &str) {
        // A request that broke off is sent again.
        let is_earlier_try =
            |tool: &Tool| !tool.has_started && !id.is_empty() && tool.call_id == id;
        if let Some(earlier) = self.find_tool(&call.tools, is_earlier_try) {
            call.tools.retain(|index| *index != earlier);
            self.transcript.set_state(earlier, State::Removed);
        }
        call.tools.push(self.add_tool(Some(call.group), id, name));
    }

    pub(super) fn preview_arguments(&mut self, call: &Call, id: &str, more: &str) {
        let is_it =
            |tool: &Tool| !tool.has_started && tool.call_id == id && tool.arguments.is_some();
        let newest = call
            .tools
            .iter()
            .rfind(|index| self.tool(**index).is_some_and(is_it));
        if let Some(index) = newest {
            self.transcript.edit_tool(*index, |tool| {
                tool.arguments.get_or_insert_default().push_str(more)
            });
        }
    }

    pub(super) fn remove_previews(&mut self, call: &mut Call) {
        while let Some(preview) = self.find_tool(&call.tools, |tool| !tool.has_started) {
            call.tools.retain(|index| *index != preview);
            self.transcript.set_state(preview, State::Removed);
        }
    }

    pub(super) fn start_tool(
        &mut self,
        call: &mut Call,
        id: &str,
        name: &str,
        arguments: &str,
        is_replayed: bool,
    ) {
        let is_preview = |tool: &Tool| !tool.has_started && tool.name == name;
        let previewed = self
            .find_tool(&call.tools, |tool| is_preview(tool) && tool.call_id == id)
            .or_else(|| {
                self.find_tool(&call.tools, |tool| {
                    is_preview(tool) && tool.call_id.is_empty()
                })
            });
        let index =
            match previewed.or_else(|| self.take_earlier_tool(id, name, arguments, is_replayed)) {
                Some(index) => index,
                None if is_replayed => return,
                None => self.add_tool(Some(call.group), id, name),
            };
        if self.transcript.parts[index].state != State::Waiting
            && self.tool(index).is_some_and(|it| it.has_started)
        {
            return;
        }
        if previewed.is_none() {
            call.tools.push(index);
        }
        self.transcript.set_state(index, State::Running);
        self.transcript.edit_tool(index, |tool| {
            tool.has_started = true;
            id.clone_into(&mut tool.call_id);
            if let Some(shown) = &mut tool.arguments {
                arguments.clone_into(shown);
            }
        });
    }

    /// The part that an earlier run has made for this call.
    fn take_earlier_tool(
        &mut self,
        id: &str,
        name: &str,
        arguments: &str,
        is_replayed: bool,
    ) -> Option<usize> {
        let input = serde_json::from_str::<Value>(arguments).ok();
        let tests: [&dyn Fn(&Tool) -> bool; 3] = [
            &|tool| tool.call_id == id,
            &|tool| is_decided(tool) && Some(tool.input()) == input,
            &is_decided,
        ];
        tests.into_iter().find_map(|test| {
            self.take_unmatched(|part| {
                let is_due = is_replayed || part.state == State::Waiting;
                is_due
                    && part
                        .tool()
                        .is_some_and(|tool| tool.name == name && test(tool))
            })
        })
    }

    pub(super) fn end_tool(&mut self, call: &mut Call, id: &str, result: &str, is_error: bool) {
        let Some(index) =
            self.find_tool(&call.tools, |tool| tool.has_started && tool.call_id == id)
        else {
            return;
        };
        call.tools.retain(|open| *open != index);
        if is_error {
            self.transcript
                .edit_tool(index, |tool| tool.is_error = true);
        }
        self.set_result(
            index,
            result,
            if is_error { State::Failed } else { State::Done },
        );
    }

    /// Ends the tool call at `index`. Its result is kept only if the browser may see it.
    pub(super) fn set_result(&mut self, index: usize, result: &str, state: State) {
        if self
            .tool(index)
            .is_some_and(|tool| (self.shows_tool)(&tool.name))
        {
            self.transcript
                .edit_tool(index, |tool| tool.result = Some(result.to_owned()));
        }
        self.transcript.set_state(index, state);
    }

    /// For a call that has ended in this `state`.
    pub(super) fn end_tools(&mut self, call: &mut Call, state: State) {
        if state == State::Done {
            self.remove_previews(call);
        }
        for index in call.tools.drain(..) {
            self.transcript.set_state(index, state);
        }
    }

    pub(super) fn add_hosted_call(&mut self, call: &mut Call, name: &str, arguments: &str) {
        self.start_tool(call, "", name, arguments, false);
        self.end_tool(call, "", "", false);
    }

    pub(super) fn note_progress(&mut self, id: &str, progress: &Value) {
        let is_it = |tool: &Tool| tool.has_started && tool.call_id == id;
        let running = self
            .calls
            .values()
            .filter_map(|call| self.find_tool(&call.tools, is_it));
        if let Some(index) = running.max().filter(|_| check_depth(progress).is_ok()) {
            self.transcript
                .edit_tool(index, |tool| tool.progress = Some(progress.clone()));
        }
    }

    pub(crate) fn note_decision(&mut self, decision: &DecisionRecord) {
        let Some(index) = self.find_request(&decision.pending.id) else {
            return;
        };
        let is_granted = !matches!(decision.kind, DecisionKind::Rejected(_));
        self.transcript.edit_tool(index, |tool| {
            if let Some(request) = &mut tool.request {
                request.is_granted = Some(is_granted);
                tool.is_error = !is_granted;
            }
            if let DecisionKind::ApprovedWith(arguments) = &decision.kind {
                tool.arguments = Some(arguments.clone());
            }
        });
        // A tool's part goes on with its events, but a question has no more.
        if self
            .tool(index)
            .and_then(|tool| tool.request.as_ref())
            .is_some_and(|it| it.kind == RequestKind::Question)
        {
            self.transcript.set_state(
                index,
                if is_granted {
                    State::Done
                } else {
                    State::Failed
                },
            );
        }
    }

    /// For an effect whose events were not seen. It is done even if its turn has failed since.
    pub(crate) fn note_approved_effect(&mut self, effect: &Effect, as_shown: &Effect) {
        let is_it = |part: &Part| {
            part.state == State::Waiting
                && part.tool().is_some_and(|tool| {
                    is_decided(tool)
                        && !tool.is_denied()
                        && tool.name == effect.name
                        && tool.arguments.as_ref() == Some(&effect.input)
                })
        };
        if let Some(index) = self.transcript.parts.iter().position(is_it) {
            match &as_shown.outcome {
                // A step's result is not for the person.
                EffectOutcome::Finished(text) if effect.kind == EffectKind::Tool => {
                    self.set_result(index, text, State::Done)
                }
                EffectOutcome::Finished(_) => self.transcript.set_state(index, State::Done),
                _ => self.transcript.set_state(index, State::Failed),
            }
        }
    }

    pub(super) fn find_request(&self, id: &str) -> Option<usize> {
        let is_it = |part: &Part| {
            part.tool()
                .and_then(|tool| tool.request.as_ref())
                .is_some_and(|it| it.id == id)
        };
        self.transcript.parts.iter().rposition(is_it)
    }

    /// Shows what a pause waits for, on the tool call that it belongs to or else as a new one.
    pub(super) fn add_request(&mut self, pending: &Pending) -> usize {
        let index = self.find_request(&pending.id).unwrap_or_else(|| {
            let (name, arguments, kind) = describe(&pending.need);
            let index = self.find_asking_tool(&pending.need, &name, &arguments);
            let index = index.unwrap_or_else(|| self.add_tool(None, "", &name));
            self.transcript.edit_tool(index, |tool| {
                tool.arguments = Some(arguments);
                tool.request = Some(Request {
                    id: pending.id.clone(),
                    kind,
                    is_granted: None,
                });
            });
            index
        });
        self.transcript.set_state(index, State::Waiting);
        // A run that has failed before it acted on an approval leaves it open.
        if self.tool(index).is_some_and(is_decided) {
            self.transcript.edit_tool(index, |tool| {
                if let Some(request) = &mut tool.request {
                    request.is_granted = None;
                }
            });
        }
        index
    }

    fn find_asking_tool(&self, need: &Need, name: &str, arguments: &str) -> Option<usize> {
        let parts = self.transcript.parts.iter().enumerate();
        let waiting = Vec::from_iter(
            parts
                .filter(|(_, part)| part.state == State::Waiting)
                .map(|(index, _)| index),
        );
        if let Some(call) = browser_call(need) {
            return self.find_tool(&waiting, |tool| {
                tool.has_started && tool.call_id == call["call_id"]
            });
        }
        let is_preview =
            |tool: &Tool| !tool.has_started && tool.request.is_none() && tool.name == name;
        let input = serde_json::from_str::<Value>(arguments).ok();
        self.find_tool(&waiting, |tool| {
            is_preview(tool) && Some(tool.input()) == input
        })
        .or_else(|| self.find_tool(&waiting, is_preview))
    }
}

fn is_decided(tool: &Tool) -> bool {
    !tool.has_started
        && tool
            .request
            .as_ref()
            .is_some_and(|request| request.is_granted.is_some())
}

/// What a [`ClientTool`](crate::ClientTool) has put in its question.
fn browser_call(need: &Need) -> Option<&Value> {
    match need {
        Need::Question { data, .. } => data.get("client_tool"),
        _ => None,
    }
}

/// The name and arguments of the tool call that shows `need`.
fn describe(need: &Need) -> (String, String, RequestKind) {
    let approval = |warning: Option<&str>| RequestKind::Approval {
        warning: warning.map(str::to_owned),
    };
    match need {
        _ if let Some(call) = browser_call(need) => {
            let name = call["name"].as_str().unwrap_or_default();
            (
                name.into(),
                call["arguments"].to_string(),
                RequestKind::BrowserTool,
            )
        }
        Need::Question {
            text, schema, data, ..
        } => {
            let arguments = json!({ "question": text, "schema": schema, "data": data });
            (ASK.into(), arguments.to_string(), RequestKind::Question)
        }
        Need::Approval {
            tool, arguments, ..
        } => (tool.clone(), arguments.clone(), approval(None)),
        Need::Interrupted {
            name, arguments, ..
        } => {
            let warning = "This was interrupted, and may have taken effect. Run it again?";
            (name.clone(), arguments.clone(), approval(Some(warning)))
        }
        _ => (ASK.into(), "{}".into(), approval(Some(&need.to_string()))),
    }
}
