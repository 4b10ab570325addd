use callspec_core::engine::Request;
use callspec_core::{Error, Item, Media, MediaSource, Part, Result, Role};
use callspec_dialect::unsupported;
use callspec_dialect::{BodyWriter, WriteJson};
use callspec_http::Body;
use callspec_util::media::PDF;

use crate::AnthropicEngine;
use crate::head::{has_thinking_budget, head};

impl AnthropicEngine {
    pub(crate) fn encode(&self, request: &Request<'_>) -> Result<Body> {
        let may_think = !(has_thinking_budget(request) && self.continues_without_thinking(request));
        let variant = if may_think {
            &self.target
        } else {
            &self.unthinking
        };
        let head = request.head(variant, || head(request, self.caching, may_think))?;
        let mut body = BodyWriter::new(&head);
        // A breakpoint here lets all sessions of an agent share the cache of its tools and
        // instructions.
        let after = if self.caching {
            r#","cache_control":{"type":"ephemeral"}}],"#
        } else {
            "}],"
        };
        let before = r#""system":[{"type":"text","text":"#;
        body.instructions(request, &self.target, before, after)?;
        body.raw(r#""messages":["#);
        body.finish_with(request.history(), &self.target, |item, out| {
            self.write_message(item, out)
        })
    }

    /// With a thinking budget, a tool loop under way must have begun with a signed thinking block.
    /// One that another provider began has none.
    fn continues_without_thinking(&self, request: &Request<'_>) -> bool {
        let opening = request
            .history()
            .iter()
            .rev()
            .take_while(|item| item.role != Role::User)
            .last();
        let Some(opening) = opening else {
            return false;
        };
        let starts_signed = match opening.parts.first() {
            Some(Part::Reasoning { opaque, .. }) => opaque.is_some(),
            _ => false,
        };
        !(self.target.owns(opening) && starts_signed)
    }

    fn write_message(&self, item: &Item, out: &mut Vec<u8>) -> Result<()> {
        let is_legal = |id: &str| {
            id.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
        };
        let call_id = |id| self.target.call_id(item, id, is_legal);
        out.raw(if item.role == Role::Assistant {
            r#"{"role":"assistant","content":["#
        } else {
            r#"{"role":"user","content":["#
        });
        for part in &item.parts {
            match part {
                Part::Text { text, .. } => write_text(text, out),
                Part::Reasoning {
                    opaque: Some(block),
                    ..
                } if self.target.owns(item) => {
                    out.raw(block.json()).raw(",");
                }
                Part::Media(media) => write_media(media, out)?,
                Part::ToolCall(call) => {
                    out.raw(r#"{"type":"tool_use","id":"#)
                        .json(&call_id(&call.id))
                        .raw(r#","name":"#)
                        .json(&call.name);
                    out.raw(r#","input":"#)
                        .raw(call.replayable_arguments())
                        .raw("},");
                }
                Part::ToolResult(result) => {
                    out.raw(r#"{"type":"tool_result","tool_use_id":"#)
                        .json(&call_id(&result.call_id));
                    out.raw(if result.is_error {
                        r#","is_error":true,"content":["#
                    } else {
                        r#","content":["#
                    });
                    let is_bare = result.text.trim().is_empty() && result.media.is_empty();
                    write_text(if is_bare { "(no output)" } else { &result.text }, out);
                    for media in &result.media {
                        write_media(media, out)?;
                    }
                    out.close("]},");
                }
                _ => {}
            }
        }
        out.close("]},");
        Ok(())
    }
}

/// A blank text block is refused.
fn write_text(text: &str, out: &mut Vec<u8>) {
    if !text.trim().is_empty() {
        out.raw(r#"{"type":"text","text":"#).json(text).raw("},");
    }
}

fn write_media(media: &Media, out: &mut Vec<u8>) -> Result<()> {
    match media.mime_type.as_str() {
        _ if media.is_image() => out.raw(r#"{"type":"image","source":"#),
        PDF => out.raw(r#"{"type":"document","source":"#),
        other => {
            return Err(Error::Input(format!(
                "Anthropic takes images and PDFs, not {other:?}"
            )));
        }
    };
    match &media.source {
        MediaSource::Base64(data) => out
            .raw(r#"{"type":"base64","media_type":"#)
            .json(&media.mime_type)
            .raw(r#","data":"#)
            .json(data),
        MediaSource::Url(url) => out.raw(r#"{"type":"url","url":"#).json(url),
        _ => return Err(unsupported("source of media")),
    };
    out.raw("}},");
    Ok(())
}
