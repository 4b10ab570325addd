//! The spans of what is really sent to a model or run as a tool.
//!
//! A tool's arguments, results and errors that pass here are not kept. Other layers may have added
//! secrets to the arguments, and have yet to take them out of the rest.

use callspec_core::engine::Completion;
use callspec_core::layer::{Layer, ModelRequest, ModelResponse, Next, ToolRequest, ToolResponse};
use callspec_core::{BoxFuture, Error, Id, Item, Outcome, Result, Role, Scope};
use callspec_util::lock;

use super::{Notes, OpenTool, TURN, Tracer};
use crate::format::{Details, SpanKind, Spending};

impl Layer for Tracer {
    fn model<'a>(
        &'a self,
        request: ModelRequest,
        next: Next<'a, ModelRequest>,
    ) -> BoxFuture<'a, Result<ModelResponse>> {
        let Some(call) = Scope::current().call_id() else {
            return next.run(request);
        };
        Box::pin(async move {
            let agent = request.agent().to_owned();
            let span = lock(&self.notes).start_request(call, &request);
            let _guard = RequestGuard {
                tracer: self,
                call,
                span,
            };
            let result = next.run(request).await;
            let mut notes = lock(&self.notes);
            match &result {
                Ok(response) => notes.add_reply(call, span, agent, &response.completion),
                Err(error) => notes.fail(span, error),
            }
            result
        })
    }

    fn tool<'a>(
        &'a self,
        request: ToolRequest,
        next: Next<'a, ToolRequest>,
    ) -> BoxFuture<'a, Result<ToolResponse>> {
        let Some(call) = Scope::current().call_id() else {
            return next.run(request);
        };
        Box::pin(async move {
            let span = lock(&self.notes).run_tool(call, &request);
            let _guard = EffectGuard(self, span);
            let result = next.run(request).await;
            let mut notes = lock(&self.notes);
            match &result {
                Ok(response) if response.result.is_error => {
                    if notes.has_outlived_call(span) {
                        notes.close(span, Outcome::Failed("the tool failed".into()));
                    }
                }
                Ok(response) => {
                    notes.close(span, Outcome::Ok);
                    let transfer_to = response.transfer_to.clone();
                    notes.add(
                        span,
                        Details {
                            transfer_to,
                            ..Details::default()
                        },
                    );
                }
                // If it ends the call, its text is on the call's span.
                Err(_) => notes.close(span, Outcome::Failed("the tool failed".into())),
            }
            result
        })
    }
}

/// Ends the span of a request that is dropped, and keeps the text of one that has no reply.
struct RequestGuard<'a> {
    tracer: &'a Tracer,
    call: Id,
    span: usize,
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        let mut notes = lock(&self.tracer.notes);
        notes.close(self.span, Outcome::Cancelled);
        let text = notes.streamed.remove(&self.call).unwrap_or_default();
        if !text.is_empty() && notes.spans[self.span].outcome != Some(Outcome::Ok) {
            let partial_text = Some(text);
            notes.add(
                self.span,
                Details {
                    partial_text,
                    ..Details::default()
                },
            );
        }
    }
}

/// Notes that a tool no longer runs. If it has outlived its call, no event ends its span.
struct EffectGuard<'a>(&'a Tracer, usize);

impl Drop for EffectGuard<'_> {
    fn drop(&mut self) {
        let Self(tracer, span) = *self;
        let mut notes = lock(&tracer.notes);
        if !notes.running_effects.remove(&span) {
            return;
        }
        if notes.has_outlived_call(span) {
            notes.close(span, Outcome::Cancelled);
        }
        if notes.spans[TURN].outcome.is_some() {
            notes.cancel_leftovers();
            tracer.ended.notify_one();
        }
    }
}

impl Notes {
    fn has_outlived_call(&self, tool: usize) -> bool {
        let call = self.spans[tool].parent.unwrap_or(TURN);
        self.spans[call].outcome.is_some()
    }

    fn start_request(&mut self, call: Id, request: &ModelRequest) -> usize {
        let kind = if request.is_aside() {
            SpanKind::SummaryRequest
        } else {
            SpanKind::Request
        };
        // Steering messages may follow the results.
        let newest = request.history().iter().rev();
        if let Some(reply) = newest.clone().find(|item| item.role == Role::Assistant) {
            self.note_calls(call, reply);
        }
        for item in newest.take_while(|item| item.role != Role::Assistant) {
            self.note_results(call, item);
        }
        self.streamed.entry(call).or_default();
        let span = self.open(Some(self.span_of(Some(call))), kind, request.model());
        self.add(span, Details::of_request(request));
        span
    }

    /// A silent call has no events, and a reply that is replayed does not come by here.
    fn note_calls(&mut self, call: Id, reply: &Item) {
        for tool in reply.tool_calls() {
            if let Some(open) = self.tools.get_mut(&(call, tool.id.clone())) {
                open.as_written = Some(tool.clone());
            }
        }
    }

    /// No event has a result's attachments, or the results of a silent call.
    fn note_results(&mut self, call: Id, item: &Item) {
        for result in item.tool_results() {
            let key = (call, result.call_id.clone());
            if self.tools.contains_key(&key) {
                self.end_tool(call, result.clone());
            }
            if let Some(span) = self.ended_tools.remove(&key)
                && !result.media.is_empty()
            {
                let tool_result = Some(result.clone());
                self.add(
                    span,
                    Details {
                        tool_result,
                        ..Details::default()
                    },
                );
            }
        }
    }

    fn add_reply(&mut self, call: Id, span: usize, agent: String, reply: &Completion) {
        for tool in reply.item.tool_calls() {
            let as_written = Some(tool.clone());
            self.tools.insert(
                (call, tool.id.clone()),
                OpenTool {
                    as_written,
                    span: None,
                },
            );
        }
        let mut usage = reply.usage;
        usage.requests = 1;
        let edited = self.edit(span);
        edited.usage = Some(usage);
        if let Some(model) = &reply.model {
            edited.name.clone_from(model);
        }
        let model = edited.name.clone();
        match self
            .spending
            .iter_mut()
            .find(|it| it.model == model && it.agent == agent)
        {
            Some(spending) => spending.usage += usage,
            None => self.spending.push(Spending {
                model,
                agent,
                usage,
            }),
        }
        self.close(span, Outcome::Ok);
        self.add(
            span,
            Details {
                reply: Some(reply.clone()),
                ..Details::default()
            },
        );
    }

    fn run_tool(&mut self, call: Id, request: &ToolRequest) -> usize {
        let span = self.tool_span(call, &request.call().id, &request.call().name);
        let edited = self.edit(span);
        // A layer may run it again.
        edited.end = None;
        edited.outcome = None;
        if request.definition().is_effect() {
            edited.kind = SpanKind::Effect;
            self.running_effects.insert(span);
        }
        span
    }

    fn fail(&mut self, span: usize, error: &Error) {
        self.close(span, Outcome::Failed(error.to_string()));
        if let Error::Provider(error) = error {
            let provider_error = Some((**error).clone());
            self.add(
                span,
                Details {
                    provider_error,
                    ..Details::default()
                },
            );
        }
    }
}
