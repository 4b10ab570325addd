use std::cell::LazyCell;

use callspec_core::engine::{Request, Target};
use callspec_core::{Error, Item, Media, MediaSource, Opaque, Part, Result, Role};
use callspec_dialect::unsupported;
use callspec_dialect::{BodyWriter, WriteJson, replayable_name};
use callspec_http::Body;
use callspec_util::media::PDF;

use crate::AnthropicEngine;
use crate::head::Plan;
use crate::hosted_pairs::{has_own_sources, paired_history};

impl AnthropicEngine {
    /// `start` is what the model has said so far, in a reply that the provider paused.
    pub(crate) fn encode(
        &self,
        request: &Request<'_>,
        plan: &Plan<'_>,
        start: Option<&Item>,
        container: Option<&Opaque>,
    ) -> Result<Body> {
        let head = request.head_without(
            self.target_if(plan.skips_thinking),
            plan.fit.refused_fields(),
            || plan.head(),
        )?;
        let mut body = BodyWriter::new(&head);
        if let Some(id) = container {
            body.raw(r#""container":"#).raw(id.json()).raw(",");
        }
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
        let withholds_thinking = plan.withholds_thinking();
        let write =
            |item: &Item, out: &mut Vec<u8>| self.write_message(item, withholds_thinking, out);
        let mut tail = Vec::new();
        if let Some(start) = start {
            write(start, &mut tail)?;
        }
        body.finish_with_tail(
            &paired_history(request, &self.target),
            &tail,
            self.target_if(withholds_thinking),
            write,
        )
    }

    fn target_if(&self, is_unthinking: bool) -> &Target {
        if is_unthinking {
            &self.unthinking
        } else {
            &self.target
        }
    }

    /// With a thinking budget, a tool loop under way must have begun with a signed thinking block.
    /// One that another provider began has none.
    pub(crate) fn continues_without_thinking(&self, request: &Request<'_>) -> bool {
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

    fn write_message(
        &self,
        item: &Item,
        withholds_thinking: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let is_own = self.target.owns(item);
        let keeps_citations = LazyCell::new(|| is_own && has_own_sources(item));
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
                Part::Text {
                    text,
                    opaque: Some(citations),
                } if !text.trim().is_empty() && *keeps_citations => {
                    out.raw(r#"{"type":"text","text":"#).json(text);
                    out.raw(r#","citations":"#).raw(citations.json()).raw("},");
                }
                Part::Text { text, .. } => write_text(text, out),
                Part::Reasoning {
                    opaque: Some(block),
                    ..
                } if withholds_thinking && is_thinking(block) => {}
                Part::Reasoning {
                    opaque: Some(block),
                    ..
                }
                | Part::HostedCall {
                    opaque: Some(block),
                    ..
                } if is_own => {
                    out.raw(block.json()).raw(",");
                }
                Part::Media(media) => write_media(media, out)?,
                Part::ToolCall(call) => {
                    out.raw(r#"{"type":"tool_use","id":"#)
                        .json(&call_id(&call.id))
                        .raw(r#","name":"#)
                        .json(&replayable_name(&call.name));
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

/// The results of hosted tools are kept as reasoning too.
fn is_thinking(block: &Opaque) -> bool {
    #[derive(serde::Deserialize)]
    struct Typed {
        r#type: String,
    }
    block
        .parse()
        .is_some_and(|block: Typed| block.r#type.ends_with("thinking"))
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
