//! Reads a Gemini reply, whole or streamed.
//!
//! Each event has the shape of a whole reply and holds only the new parts. There is no end marker:
//! a stream is complete if it gave a finish reason.

use callspec_core::engine::{Completion, Deltas, Finish};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{Item, Media, MediaSource, Opaque, Part, Result, Role, ToolCall, Usage};
use callspec_dialect::{
    Decoder, First, List, Loose, MAX_LIST, broken_off, malformed, parse, reported,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::LOCAL_ID_PREFIX;
use crate::grounding::{Grounding, hosted_part, is_whole_part};

/// A whole reply, or one event of a stream, which holds the new parts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct Chunk<'a> {
    candidates: First<Candidate<'a>>,
    prompt_feedback: Option<Feedback<'a>>,
    usage_metadata: Option<WireUsage<'a>>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct Candidate<'a> {
    content: Option<Content<'a>>,
    finish_reason: Loose<'a>,
    finish_message: Loose<'a>,
    grounding_metadata: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Content<'a> {
    parts: List<WirePart<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct WirePart<'a> {
    text: Loose<'a>,
    thought: Option<bool>,
    thought_signature: Loose<'a>,
    function_call: Option<Box<FunctionCall<'a>>>,
    inline_data: Option<Box<InlineData<'a>>>,
    tool_call: Option<&'a RawValue>,
    tool_response: Option<&'a RawValue>,
    executable_code: Option<&'a RawValue>,
    code_execution_result: Option<&'a RawValue>,
}

impl<'a> WirePart<'a> {
    /// The name and content of the field that belongs to a hosted tool.
    fn hosted(&self) -> Option<(&'static str, &'a RawValue)> {
        let fields = [
            ("toolCall", self.tool_call),
            ("toolResponse", self.tool_response),
            ("executableCode", self.executable_code),
            ("codeExecutionResult", self.code_execution_result),
        ];
        fields
            .into_iter()
            .find_map(|(name, content)| Some((name, content?)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct FunctionCall<'a> {
    id: Loose<'a>,
    name: Loose<'a>,
    args: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct InlineData<'a> {
    mime_type: Loose<'a>,
    data: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct Feedback<'a> {
    block_reason: Loose<'a>,
    block_reason_message: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct WireUsage<'a> {
    prompt_token_count: Loose<'a>,
    cached_content_token_count: Loose<'a>,
    candidates_token_count: Loose<'a>,
    thoughts_token_count: Loose<'a>,
    tool_use_prompt_token_count: Loose<'a>,
}

#[derive(Default)]
pub(crate) struct Reply {
    parts: Vec<Part>,
    finish_reason: Option<String>,
    /// What the server said about that.
    explanation: Option<String>,
    is_blocked: bool,
    has_candidate: bool,
    is_whole: bool,
    usage: Usage,
    /// What hosted tools gave the model, which is billed as input.
    hosted_input_tokens: u64,
    grounding: Grounding,
}

impl Decoder for Reply {
    fn body(&mut self, json: &str) -> Result<()> {
        self.read(json, None)?;
        // An array is a stream without the framing, and needs its end marker like one.
        self.is_whole = !json.trim_start().starts_with('[');
        if self.has_candidate || self.is_blocked {
            Ok(())
        } else {
            Err(malformed(format_args!(
                "it has no candidates: {json:.4096}"
            )))
        }
    }

    fn event(&mut self, data: &str, deltas: &Deltas) -> Result<bool> {
        // Usage may still follow the finish reason.
        if data == "[DONE]" {
            return Ok(true);
        }
        self.read(data, Some(deltas))?;
        Ok(false)
    }

    fn finish(mut self) -> Result<Completion> {
        let finish = match self.finish_reason.as_deref() {
            _ if self.is_blocked => Finish::Refused,
            None if !self.is_whole => return Err(broken_off()),
            Some("STOP") | None => Finish::Complete,
            Some(reason) if is_refusal(reason) => Finish::Refused,
            Some(reason) if let Some(kind) = failure_kind(reason) => {
                let message = self.explanation.unwrap_or_else(|| reason.to_owned());
                let mut error = ProviderError::new(kind, message);
                error.code = self.finish_reason;
                return Err(error.into());
            }
            Some(_) => Finish::Truncated,
        };
        let mut completion = Completion::new(Item::new(Role::Assistant, self.parts));
        self.grounding.add_to(&mut completion.item, &mut self.usage);
        self.usage.input_tokens = self
            .usage
            .input_tokens
            .saturating_add(self.hosted_input_tokens);
        self.usage.output_tokens = self
            .usage
            .output_tokens
            .saturating_add(self.usage.reasoning_tokens);
        completion.refusal = self.explanation.filter(|_| finish == Finish::Refused);
        completion.finish = finish;
        completion.finish_reason = self.finish_reason;
        completion.usage = self.usage;
        Ok(completion)
    }
}

/// The reason, unless it is absent or the protocol's placeholder for none.
fn specified<'a>(reason: &'a Loose<'_>) -> Option<&'a str> {
    reason
        .non_empty()
        .filter(|reason| !reason.ends_with("_UNSPECIFIED"))
}

fn is_refusal(reason: &str) -> bool {
    let reason = reason.trim_start_matches("IMAGE_");
    matches!(
        reason,
        "SAFETY"
            | "RECITATION"
            | "PROHIBITED_CONTENT"
            | "BLOCKLIST"
            | "SPII"
            | "LANGUAGE"
            | "MODEL_ARMOR"
            | "ESCALATION"
    )
}

/// Failures that come with status 200.
fn failure_kind(reason: &str) -> Option<ProviderErrorKind> {
    match reason {
        "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" => {
            Some(ProviderErrorKind::ModelMistake)
        }
        "MISSING_THOUGHT_SIGNATURE" | "PUP_LIMITED_DISABLED" => Some(ProviderErrorKind::Rejected),
        "MALFORMED_RESPONSE" | "OTHER" => Some(ProviderErrorKind::Unavailable),
        _ => None,
    }
}

impl Reply {
    fn read(&mut self, json: &str, deltas: Option<&Deltas>) -> Result<()> {
        if !json.trim_start().starts_with('[') {
            return self.read_chunk(&parse(json)?, deltas);
        }
        let List(chunks) = parse::<List<Chunk<'_>>>(json)?;
        for chunk in &chunks {
            self.read_chunk(chunk, deltas)?;
        }
        Ok(())
    }

    fn read_chunk(&mut self, chunk: &Chunk<'_>, deltas: Option<&Deltas>) -> Result<()> {
        if let Some(error) = chunk.error {
            return Err(reported(error.get()));
        }
        if let Some(wire) = &chunk.usage_metadata {
            let usage = &mut self.usage;
            wire.prompt_token_count.update(&mut usage.input_tokens);
            wire.cached_content_token_count
                .update(&mut usage.cached_input_tokens);
            wire.tool_use_prompt_token_count
                .update(&mut self.hosted_input_tokens);
            wire.candidates_token_count.update(&mut usage.output_tokens);
            wire.thoughts_token_count
                .update(&mut usage.reasoning_tokens);
        }
        if let Some(feedback) = &chunk.prompt_feedback
            && let Some(reason) = specified(&feedback.block_reason)
        {
            self.is_blocked = true;
            self.set_finish_reason(reason, &feedback.block_reason_message);
        }
        let First(Some(candidate)) = &chunk.candidates else {
            return Ok(());
        };
        self.has_candidate = true;
        if let Some(reason) = specified(&candidate.finish_reason) {
            self.set_finish_reason(reason, &candidate.finish_message);
        }
        if let Some(metadata) = candidate.grounding_metadata {
            self.grounding.read(metadata)?;
        }
        if let Some(content) = &candidate.content {
            for part in &content.parts.0 {
                self.add_part(part, deltas)?;
            }
        }
        Ok(())
    }

    fn set_finish_reason(&mut self, reason: &str, explanation: &Loose<'_>) {
        self.finish_reason = Some(reason.to_owned());
        self.explanation = explanation.non_empty().map(str::to_owned);
    }

    fn add_part(&mut self, part: &WirePart<'_>, deltas: Option<&Deltas>) -> Result<()> {
        if self.parts.len() >= MAX_LIST {
            return Err(malformed("it has too many parts"));
        }
        let signature = part
            .thought_signature
            .non_empty()
            .and_then(|signature| Opaque::new(&signature));
        if let Some((field, content)) = part.hosted() {
            let hosted = hosted_part(field, content, signature.as_ref());
            if let (Part::HostedCall { call, .. }, Some(deltas)) = (&hosted, deltas) {
                deltas.hosted_call(call);
            }
            self.parts.push(hosted);
            return Ok(());
        }
        let more = part.text.as_str();
        let is_thought = part.thought == Some(true);
        if let Some(call) = &part.function_call {
            let id = match call.id.non_empty() {
                Some(id) => id.to_owned(),
                None => format!("{LOCAL_ID_PREFIX}{:016x}", fastrand::u64(..)),
            };
            let arguments = call.args.map_or("{}", RawValue::get);
            let call = ToolCall::new(id, call.name.as_str(), arguments);
            self.parts.push(Part::ToolCall(call.with_opaque(signature)));
            return Ok(());
        }
        if !is_thought && let Some(inline) = &part.inline_data {
            let source = MediaSource::Base64(inline.data.as_str().into());
            let media = Media::new(inline.mime_type.as_str(), source);
            self.parts.push(Part::Media(media));
        }
        match deltas {
            Some(deltas) if is_thought => deltas.reasoning(more),
            Some(deltas) => deltas.text(more),
            None => {}
        }
        // Pieces of one text join up, and the signature that closes them, often on an empty piece,
        // goes on the whole.
        match (self.parts.last_mut(), is_thought) {
            _ if more.is_empty() && signature.is_none() => {}
            (Some(Part::Text { text, opaque }), false)
            | (Some(Part::Reasoning { text, opaque }), true)
                if opaque
                    .as_ref()
                    .is_none_or(|kept| signature.is_none() && !is_whole_part(kept)) =>
            {
                text.push_str(more);
                *opaque = signature.or(opaque.take());
            }
            (_, true) => self.parts.push(Part::Reasoning {
                text: more.to_owned(),
                opaque: signature,
            }),
            (_, false) => self.parts.push(Part::Text {
                text: more.to_owned(),
                opaque: signature,
            }),
        }
        Ok(())
    }
}
