//! Spans, named after OpenTelemetry's conventions for generative AI.

mod conventions;

use conventions::provider_name;
use serde::Serialize;
use serde_json::json;
use tracing::field::Empty;
use tracing::{Span, info_span};

use crate::engine::{Completion, Request};
use crate::{Error, Result, Scope, ToolCall, Tracing, Usage};

macro_rules! span {
    ($scope:expr, $name:literal, $($fields:tt)+) => {
        match $scope.0.tracing() {
            Tracing::Off => Span::none(),
            _ => if_enabled(info_span!(
                target: "callspec",
                $name,
                otel.status_code = Empty,
                "error.type" = Empty,
                $($fields)+
            )),
        }
    };
}

/// If any crate enables `tracing`'s feature `log`, even a disabled span works at every poll.
fn if_enabled(span: Span) -> Span {
    if span.is_disabled() {
        Span::none()
    } else {
        span
    }
}

pub(crate) fn turn(scope: &Scope) -> Span {
    span!(
        scope,
        "turn",
        gen_ai.operation.name = "invoke_workflow",
        gen_ai.conversation.id = scope.session_id(),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
    )
}

pub(crate) fn phase(scope: &Scope, label: &str) -> Span {
    span!(scope, "phase", otel.name = %format_args!("phase {label}"), callspec.phase.label = label)
}

pub(crate) fn call(scope: &Scope, agent: &str) -> Span {
    span!(
        scope,
        "invoke_agent",
        otel.name = %format_args!("invoke_agent {agent}"),
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = agent,
        gen_ai.conversation.id = scope.session_id(),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
    )
}

pub(crate) fn step(scope: &Scope, agent: &str, provider: &str, request: &Request<'_>) -> Span {
    let span = span!(
        scope,
        "chat",
        otel.name = %format_args!("chat {}", request.model()),
        otel.kind = "client",
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = provider_name(provider),
        gen_ai.agent.name = agent,
        gen_ai.request.model = request.model(),
        gen_ai.request.temperature = request.settings().temperature,
        gen_ai.request.max_tokens = request.settings().max_output_tokens.map(i64::from),
        gen_ai.response.model = Empty,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.system_instructions = Empty,
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
    );
    if records_content(scope, &span) {
        let instructions = [conventions::text(request.instructions())];
        record_content(scope, &span, "gen_ai.system_instructions", &instructions);
        let messages = Vec::from_iter(request.history().iter().map(conventions::message));
        record_content(scope, &span, "gen_ai.input.messages", &messages);
    }
    span
}

pub(crate) fn record_completion(scope: &Scope, span: &Span, completion: &Completion) {
    if span.is_disabled() {
        return;
    }
    // `tracing` has no arrays, so a list is recorded as JSON.
    let reasons = completion
        .finish_reason
        .as_ref()
        .map(|reason| json!([reason]).to_string());
    span.record("gen_ai.response.finish_reasons", reasons);
    span.record("gen_ai.response.model", completion.model.as_deref());
    record_usage(span, &completion.usage);
    if records_content(scope, span) {
        record_content(
            scope,
            span,
            "gen_ai.output.messages",
            &[conventions::output(completion)],
        );
    }
}

fn records_content(scope: &Scope, span: &Span) -> bool {
    !span.is_disabled() && scope.0.tracing() == Tracing::WithContent
}

pub(crate) fn tool(scope: &Scope, call: &ToolCall) -> Span {
    let span = span!(
        scope,
        "execute_tool",
        otel.name = %format_args!("execute_tool {}", call.name),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = call.name,
        gen_ai.tool.call.id = call.id,
        gen_ai.tool.call.arguments = Empty,
        gen_ai.tool.call.result = Empty,
    );
    record_content(scope, &span, "gen_ai.tool.call.arguments", &call.arguments);
    span
}

pub(crate) fn record_content(
    scope: &Scope,
    span: &Span,
    field: &str,
    content: &(impl Serialize + ?Sized),
) {
    if records_content(scope, span) {
        match serde_json::to_value(content).unwrap_or_default() {
            serde_json::Value::String(text) => span.record(field, text),
            json => span.record(field, json.to_string()),
        };
    }
}

pub(crate) fn record_usage(span: &Span, usage: &Usage) {
    if span.is_disabled() {
        return;
    }
    // OpenTelemetry has no unsigned integers.
    span.record(
        "gen_ai.usage.input_tokens",
        i64::try_from(usage.input_tokens).ok(),
    );
    span.record(
        "gen_ai.usage.output_tokens",
        i64::try_from(usage.output_tokens).ok(),
    );
}

pub(crate) fn record_result<T>(span: &Span, result: &Result<T>) {
    if let Err(error) = result {
        record_error(span, error);
    }
}

/// Records an error by its code alone: its message may quote a prompt.
pub(crate) fn record_error(span: &Span, error: &Error) {
    if !matches!(error, Error::Paused(_)) {
        span.record("otel.status_code", "error");
        span.record("error.type", error.code());
    }
}
