use std::borrow::Cow;

use callspec_core::engine::Request;
use callspec_core::{Effort, Error, History, Item, Media, Part, Result, Role, ToolChoice};
use callspec_dialect::models::Rules;
use callspec_dialect::unsupported;
use callspec_dialect::{
    BodyWriter, Downloads, Fit, GEMINI_PLACEHOLDER_SIGNATURE, Offer, WriteJson, replayable_name,
};
use callspec_http::Body;
use serde_json::{Value, json};

use super::{ChatEngine, Echo, Quirks};
use crate::wire::{file_name, json_schema_format, result_text, write_data_url, write_url};

const MAX_CALL_ID: usize = 40;
/// What the assistant says between tool results and a user message, for a server that demands it.
const BRIDGE: &str = "(no answer yet)";

impl ChatEngine {
    pub(super) fn fit<'a>(&self, request: Request<'a>) -> Result<Fit<'a>> {
        if let Some(tool) = request.hosted_tools().first() {
            return Err(Error::Config(format!(
                "Chat Completions has no hosted tool {}: use the provider `openai`, `anthropic` or \
                 `gemini`",
                tool.name()
            )));
        }
        let mut fit = Fit::new(request, self.api.model(request.model()), Rules::PERMISSIVE);
        let is_limited = self.quirks.limits_tools_while_reasoning && !request.tools().is_empty();
        if is_limited && !fit.rules.chat_tools.when(fit.is_thinking()) {
            if !fit.rules.efforts.contains(&Effort::None) {
                return Err(Error::Config(format!(
                    "{} takes tools only through Responses: use the provider `openai`",
                    request.model()
                )));
            }
            fit.effort = Some(Effort::None);
            fit.warn_of("effort");
        }
        Ok(fit)
    }

    pub(super) fn encode(
        &self,
        request: &Request<'_>,
        fit: &Fit<'_>,
        downloads: &mut Downloads,
    ) -> Result<Body> {
        let head = request.head_without(&self.target, fit.refused_fields(), || {
            self.head(request, fit)
        })?;
        let mut body = BodyWriter::new(&head);
        body.raw(r#""messages":["#);
        body.piece(
            &*request.encoded_instructions(&self.target, |text| {
                Ok(self.system_message(text, request))
            })?,
        );
        let bridged = self
            .quirks
            .mistral_messages
            .then(|| bridge_results(request.history()));
        let history = bridged.as_ref().unwrap_or(request.history());
        body.finish_with(history, &self.target, |item, out| {
            self.write_item(item, out, downloads)
        })
    }

    fn head(&self, request: &Request<'_>, fit: &Fit<'_>) -> Result<Value> {
        fit.warn_of_changes();
        let quirks = &self.quirks;
        let by_tool = !quirks.format_with_tools && !request.tools().is_empty();
        let mut offer = if by_tool {
            Offer::with_output_tool(request, fit.may_force())?
        } else {
            Offer::new(request)
        };
        if fit.lacks_force() {
            offer.drop_force();
        }
        if let Some(ToolChoice::Tool(name)) = offer
            .choice
            .take_if(|c| !quirks.named_tool_choice && matches!(c, ToolChoice::Tool(_)))
        {
            offer.tools.retain(|tool| tool.name == name);
            offer.choice = Some(ToolChoice::Required);
        }
        let limit = if quirks.max_completion_tokens {
            "max_completion_tokens"
        } else {
            "max_tokens"
        };
        let is_switched_off = quirks.thinking_switch && fit.effort == Some(Effort::None);
        let effort = fit.effort.filter(|_| !is_switched_off).map(Effort::as_str);
        let has_schema = request.output().is_some() && !by_tool;
        let is_streamed = request.stream() && (quirks.streams_json_schema || !has_schema);
        let wants_usage = is_streamed && quirks.stream_usage;
        let response_format = match request.output() {
            Some(_) if by_tool => None,
            Some(schema) if quirks.json_schema => {
                Some(json!({ "type": "json_schema", "json_schema": json_schema_format(schema) }))
            }
            Some(_) => Some(json!({ "type": "json_object" })),
            None => None,
        };
        let tools = offer.tools_as(|tool| {
            let function = json!({
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            });
            json!({ "type": "function", "function": function })
        });
        let tool_choice = offer.choice.map(|choice| match choice {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::None => json!("none"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Tool(name) => json!({ "type": "function", "function": { "name": name } }),
        });
        Ok(json!({
            "model": request.model(),
            "stream": is_streamed.then_some(true),
            "stream_options": { "include_usage": wants_usage.then_some(true) },
            "temperature": fit.temperature(),
            limit: fit.max_output_tokens(),
            "reasoning_effort": effort.filter(|_| !quirks.nested_reasoning),
            "reasoning": { "effort": effort.filter(|_| quirks.nested_reasoning) },
            "thinking": { "type": is_switched_off.then_some("disabled") },
            "response_format": response_format,
            "tools": tools,
            "tool_choice": tool_choice,
        }))
    }

    fn system_message(&self, instructions: &str, request: &Request<'_>) -> Vec<u8> {
        let mut text = instructions.to_owned();
        if let Some(schema) = request.output().filter(|_| !self.quirks.json_schema) {
            text +=
                &format!("\n\nAnswer with one json object that fits this JSON Schema:\n{schema}");
        }
        let mut out = Vec::new();
        if !text.trim().is_empty() {
            out.raw(r#"{"role":"system","content":"#)
                .json(&text)
                .raw("},");
        }
        out
    }

    fn write_item(&self, item: &Item, out: &mut Vec<u8>, downloads: &mut Downloads) -> Result<()> {
        match item.role {
            Role::User => write_user(&item.text(), item.media(), &self.quirks, out, downloads)?,
            Role::Assistant => self.write_assistant(item, out),
            Role::Tool => {
                for result in item.tool_results() {
                    out.raw(r#"{"role":"tool","tool_call_id":"#)
                        .json(&self.call_id(item, &result.call_id));
                    out.raw(r#","content":"#)
                        .json(&result_text(result))
                        .raw("},");
                }
                // A tool message holds only text.
                let media = item.tool_results().flat_map(|result| &result.media);
                if media.clone().next().is_some() {
                    if self.quirks.mistral_messages {
                        self.write_assistant(&Item::assistant(BRIDGE), out);
                    }
                    write_user(
                        "The tools also returned this:",
                        media,
                        &self.quirks,
                        out,
                        downloads,
                    )?;
                }
            }
            _ => return Err(unsupported("role")),
        }
        Ok(())
    }

    fn write_assistant(&self, item: &Item, out: &mut Vec<u8>) {
        let text = item.text();
        let is_own = self.target.owns(item);
        let has_calls = item.tool_calls().next().is_some();
        out.raw(r#"{"role":"assistant","#);
        if !text.is_empty() {
            out.raw(r#""content":"#).json(&text).raw(",");
        }
        let echo = item.parts.iter().find_map(|part| match part {
            Part::Reasoning {
                opaque: Some(opaque),
                ..
            } if is_own => opaque.parse::<Echo>(),
            _ => None,
        });
        let Echo {
            reasoning_content,
            reasoning_details,
            extra_content,
        } = echo.unwrap_or_default();
        if has_calls && reasoning_content || self.quirks.requires_reasoning_content {
            let reasoning = if reasoning_content {
                item.reasoning()
            } else {
                String::new()
            };
            out.raw(r#""reasoning_content":"#).json(&reasoning).raw(",");
        }
        if !reasoning_details.is_empty() {
            out.raw(r#""reasoning_details":"#)
                .json(&reasoning_details)
                .raw(",");
        }
        if let Some(extra) = extra_content {
            out.raw(r#""extra_content":"#).raw(extra.get()).raw(",");
        }
        if has_calls {
            out.raw(r#""tool_calls":["#);
            // Only the first call of a reply carries a signature.
            let mut placeholder = self
                .quirks
                .thought_signatures
                .then_some(GEMINI_PLACEHOLDER_SIGNATURE);
            for call in item.tool_calls() {
                out.raw(r#"{"id":"#).json(&self.call_id(item, &call.id));
                if is_own && let Some(extra) = &call.opaque {
                    out.raw(r#","extra_content":"#).raw(extra.json());
                } else if !is_own && let Some(signature) = placeholder.take() {
                    out.raw(r#","extra_content":{"google":{"thought_signature":"#);
                    out.raw(signature).raw("}}");
                }
                out.raw(r#","type":"function","function":{"name":"#)
                    .json(&replayable_name(&call.name));
                out.raw(r#","arguments":"#)
                    .json(call.replayable_arguments())
                    .raw("}},");
            }
            out.close("]");
        }
        out.close("},");
    }

    fn call_id<'a>(&self, item: &Item, id: &'a str) -> Cow<'a, str> {
        self.target
            .call_id(item, id, |id| match self.quirks.mistral_messages {
                true => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
                false => id.len() <= MAX_CALL_ID,
            })
    }
}

fn write_user<'a>(
    text: &str,
    media: impl Iterator<Item = &'a Media>,
    quirks: &Quirks,
    out: &mut Vec<u8>,
    downloads: &mut Downloads,
) -> Result<()> {
    let mut media = media.peekable();
    out.raw(r#"{"role":"user","content":"#);
    if media.peek().is_none() {
        out.json(text).raw("},");
        return Ok(());
    }
    out.raw("[");
    if !text.is_empty() {
        out.raw(r#"{"type":"text","text":"#).json(text).raw("},");
    }
    for media in media {
        if media.mime_type == "image/gif" && !quirks.gif_images {
            return Err(Error::Input("this provider takes no GIF images".into()));
        }
        if !media.is_image() && quirks.document_urls {
            write_url(out.raw(r#"{"type":"document_url","document_url":"#), media)?;
            out.raw("},");
            continue;
        }
        if media.is_image() {
            write_url(out.raw(r#"{"type":"image_url","image_url":{"url":"#), media)?;
        } else {
            out.raw(r#"{"type":"file","file":{"filename":"#)
                .json(file_name(media))
                .raw(r#","file_data":"#);
            write_data_url(out, media, &downloads.base64(media)?);
        }
        out.raw("}},");
    }
    out.close("]},");
    Ok(())
}

/// The history with an assistant message wherever a user message would come right after tool
/// results: after a stop, a steering message or an empty answer, which is not sent.
fn bridge_results(history: &History) -> History {
    let sent = || history.iter().filter(|item| !item.is_blank());
    let next_roles = sent().skip(1).map(|item| Some(item.role)).chain([None]);
    let needs_bridge = |item: &Item, next| item.role == Role::Tool && next == Some(Role::User);
    let pairs = sent().zip(next_roles);
    if !pairs.clone().any(|(item, next)| needs_bridge(item, next)) {
        return history.clone();
    }
    let mut bridged = Vec::new();
    for (item, next) in pairs {
        bridged.push(item.clone());
        if needs_bridge(item, next) {
            bridged.push(Item::assistant(BRIDGE));
        }
    }
    bridged.into()
}
