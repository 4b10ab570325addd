use callspec_core::engine::{Completion, Deltas, Finish};
use callspec_core::error::{ProviderError, ProviderErrorKind};
use callspec_core::{Item, Media, MediaSource, Opaque, Part, Result, Role, ToolCall, Usage};
use callspec_dialect::{
    Decoder, First, List, Loose, MAX_LIST, broken_off, malformed, parse, reported,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::LOCAL_ID_PREFIX;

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
            Ok(true)
        } else {
            self.read(data, Some(deltas)).map(|()| false)
        }
    }

    fn finish(mut self) -> Result<Completion> {
        let finish = match self.finish_reason.as_deref() {
            _ if self.is_blocked => Finish::Refused,
            None if !self.is_whole => return Err(broken_off()),
            Some("MAX_TOKENS") => Finish::Truncated,
            Some(reason) if is_refusal(reason) => Finish::Refused,
            Some(reason) if let Some(kind) = failure_kind(reason) => {
                let mut error =
                    ProviderError::new(kind, self.explanation.unwrap_or_else(|| reason.to_owned()));
                error.code = self.finish_reason;
                return Err(error.into());
            }
            _ => Finish::Complete,
        };
        let mut completion = Completion::new(Item::new(Role::Assistant, self.parts));
        self.usage.output_tokens = self
            .usage
            .output_tokens
            .saturating_add(self.usage.reasoning_tokens);
        completion.refusal = self.explanation.filter(|_| finish == Finish::Refused);
        (
            completion.finish,
            completion.finish_reason,
            completion.usage,
        ) = (finish, self.finish_reason, self.usage);
        Ok(completion)
    }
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
    )
}

/// Failures that come with status 200.
fn failure_kind(reason: &str) -> Option<ProviderErrorKind> {
    match reason {
        "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" => {
            Some(ProviderErrorKind::ModelMistake)
        }
        "MISSING_THOUGHT_SIGNATURE" => Some(ProviderErrorKind::Rejected),
        "MALFORMED_RESPONSE" | "OTHER" => Some(ProviderErrorKind::Unavailable),
        _ => None,
    }
}

impl Reply {
    fn read(&mut self, json: &str, deltas: Option<&Deltas>) -> Result<()> {
        if json.trim_start().starts_with('[') {
            return parse::<List<Chunk<'_>>>(json)?
                .0
                .iter()
                .try_for_each(|chunk| self.read_chunk(chunk, deltas));
        }
        self.read_chunk(&parse(json)?, deltas)
    }

    fn read_chunk(&mut self, chunk: &Chunk<'_>, deltas: Option<&Deltas>) -> Result<()> {
        if let Some(error) = chunk.error {
            return Err(reported(error.get()));
        }
        if let Some(usage) = &chunk.usage_metadata {
            usage
                .prompt_token_count
                .update(&mut self.usage.input_tokens);
            usage
                .cached_content_token_count
                .update(&mut self.usage.cached_input_tokens);
            usage
                .candidates_token_count
                .update(&mut self.usage.output_tokens);
            usage
                .thoughts_token_count
                .update(&mut self.usage.reasoning_tokens);
        }
        if let Some(feedback) = &chunk.prompt_feedback {
            self.is_blocked |= self.end(&feedback.block_reason, &feedback.block_reason_message);
        }
        let First(Some(candidate)) = &chunk.candidates else {
            return Ok(());
        };
        self.has_candidate = true;
        self.end(&candidate.finish_reason, &candidate.finish_message);
        candidate
            .content
            .iter()
            .flat_map(|content| &content.parts.0)
            .try_for_each(|part| self.add(part, deltas))
    }

    fn end(&mut self, reason: &Loose<'_>, explanation: &Loose<'_>) -> bool {
        let Some(reason) = reason
            .non_empty()
            .filter(|reason| !reason.ends_with("_UNSPECIFIED"))
        else {
            return false;
        };
        (self.finish_reason, self.explanation) = (
            Some(reason.to_owned()),
            explanation.non_empty().map(str::to_owned),
        );
        true
    }

    fn add(&mut self, part: &WirePart<'_>, deltas: Option<&Deltas>) -> Result<()> {
        if self.parts.len() >= MAX_LIST {
            return Err(malformed("it has too many parts"));
        }
        let signature = part
            .thought_signature
            .non_empty()
            .and_then(|signature| Opaque::new(&signature));
        let (more, is_thought) = (part.text.as_str(), part.thought == Some(true));
        if let Some(call) = &part.function_call {
            let id = call.id.non_empty().map_or_else(
                || format!("{LOCAL_ID_PREFIX}{:016x}", fastrand::u64(..)),
                str::to_owned,
            );
            let call = ToolCall::new(
                id,
                call.name.as_str(),
                call.args.map_or("{}", RawValue::get),
            );
            self.parts.push(Part::ToolCall(call.with_opaque(signature)));
            return Ok(());
        }
        if let Some(inline) = part.inline_data.as_ref().filter(|_| !is_thought) {
            self.parts.push(Part::Media(Media::new(
                inline.mime_type.as_str(),
                MediaSource::Base64(inline.data.as_str().into()),
            )));
        }
        deltas.inspect(|deltas| {
            if is_thought {
                deltas.reasoning(more)
            } else {
                deltas.text(more)
            }
        });
        // Pieces of one text join up, and the signature that closes them, often on an empty piece, goes on the whole.
        match (self.parts.last_mut(), is_thought) {
            _ if more.is_empty() && signature.is_none() => {}
            (Some(Part::Text { text, opaque }), false)
            | (Some(Part::Reasoning { text, opaque }), true)
                if opaque.is_none() || signature.is_none() =>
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
