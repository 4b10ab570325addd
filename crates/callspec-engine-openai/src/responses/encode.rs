use std::borrow::Cow;

use callspec_core::engine::{Request, Target};
use callspec_core::{Effort, Item, Media, MediaSource, Part, Result, Role, ToolChoice};
use callspec_dialect::unsupported;
use callspec_dialect::{BodyWriter, Fit, Offer, WriteJson, replayable_name};
use callspec_http::Body;
use serde_json::{Value, json};

use super::{Replay, hosted};
use crate::wire::{file_name, json_schema_format, result_text, write_url};

const MAX_CALL_ID: usize = 64;

pub(super) fn body(request: &Request<'_>, fit: &Fit<'_>, target: &Target) -> Result<Body> {
    let head = request.head_without(target, fit.refused_fields(), || head(request, fit))?;
    let mut body = BodyWriter::new(&head);
    // Both forms hold the same encoded text, which is kept by target and not by model.
    let text = request.encoded_instructions(target, |text| {
        let mut out = Vec::new();
        if !text.trim().is_empty() {
            out.json(text);
        }
        Ok(out)
    })?;
    if text.is_empty() {
        body.raw(r#""input":["#);
    } else if fit.rules.caches_instructions {
        body.raw(r#""instructions":"#)
            .piece(&text)
            .raw(r#","input":["#);
    } else {
        body.raw(r#""input":[{"role":"developer","content":"#)
            .piece(&text)
            .raw("},");
    }
    body.finish_with(request.history(), target, |item, out| {
        write_item(item, target, out)
    })
}

fn head(request: &Request<'_>, fit: &Fit<'_>) -> Result<Value> {
    fit.warn_of_changes();
    let settings = request.settings();
    let mut offer = Offer::new(request);
    if fit.lacks_force() {
        offer.drop_force();
    }
    let mut tools = offer.tools_as(|tool| {
        json!({
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": false,
        })
    });
    for tool in request.hosted_tools() {
        tools
            .get_or_insert_default()
            .push(hosted::declaration(*tool)?);
    }
    // Models that do not reason refuse to be asked for their reasoning.
    let reasons = !fit.rules.efforts.is_empty();
    let wants_summary = reasons && settings.reasoning_summary == Some(true);
    let mut format = request.output().map(json_schema_format);
    if let Some(format) = &mut format {
        format["type"] = "json_schema".into();
    }
    Ok(json!({
        "model": request.model(),
        "store": false,
        "include": reasons.then_some(["reasoning.encrypted_content"]),
        "stream": request.stream().then_some(true),
        "temperature": fit.temperature(),
        "max_output_tokens": fit.max_output_tokens(),
        "reasoning": {
            "effort": fit.effort.map(Effort::as_str),
            "summary": wants_summary.then_some("auto"),
        },
        "text": { "format": format },
        "tools": tools,
        "tool_choice": offer.choice.map(|choice| match choice {
            ToolChoice::Auto => json!("auto"),
            ToolChoice::None => json!("none"),
            ToolChoice::Required => json!("required"),
            ToolChoice::Tool(name) => json!({ "type": "function", "name": name }),
        }),
    }))
}

fn write_item(item: &Item, target: &Target, out: &mut Vec<u8>) -> Result<()> {
    match item.role {
        Role::User => {
            out.raw(r#"{"role":"user","content":"#);
            write_content(&item.text(), item.media(), out)?;
            out.raw("},");
        }
        Role::Tool => {
            for result in item.tool_results() {
                out.raw(r#"{"type":"function_call_output","call_id":"#);
                out.json(&call_id(item, &result.call_id, target));
                out.raw(r#","output":"#);
                write_content(&result_text(result), result.media.iter(), out)?;
                out.raw("},");
            }
        }
        Role::Assistant => write_assistant(item, target, out),
        _ => return Err(unsupported("role")),
    }
    Ok(())
}

fn write_assistant(item: &Item, target: &Target, out: &mut Vec<u8>) {
    // Citations were no items of their own.
    let parts = Vec::from_iter(
        item.parts
            .iter()
            .filter(|part| !matches!(part, Part::Citation(_))),
    );
    for (part, replay) in parts.iter().zip(replays(&parts, target.owns(item))) {
        match part {
            Part::Reasoning { .. } | Part::HostedCall { .. } if let Some(whole) = &replay.item => {
                out.raw(whole.get());
            }
            Part::Text { text, .. } if replay.id.is_some() || !text.is_empty() => {
                write_message(text, &replay, out);
            }
            Part::ToolCall(call) => {
                out.raw(r#"{"type":"function_call","call_id":"#);
                out.json(&call_id(item, &call.id, target));
                out.raw(r#","name":"#).json(&replayable_name(&call.name));
                out.raw(r#","arguments":"#)
                    .json(call.replayable_arguments());
                close_item(&replay, out);
            }
            _ => continue,
        }
        out.raw(",");
    }
}

pub(super) fn write_message(text: &str, replay: &Replay, out: &mut Vec<u8>) {
    out.raw(r#"{"type":"message","role":"assistant","status":"completed","content":"#);
    out.raw(r#"[{"type":"output_text","annotations":[],"text":"#);
    out.json(text).raw("}]");
    close_item(replay, out);
}

fn close_item(replay: &Replay, out: &mut Vec<u8>) {
    if let Some(id) = &replay.id {
        out.raw(r#","id":"#).json(id);
    }
    if let Some(phase) = &replay.phase {
        out.raw(r#","phase":"#).json(phase);
    }
    out.raw("}");
}

fn call_id<'a>(item: &Item, id: &'a str, target: &Target) -> Cow<'a, str> {
    target.call_id(item, id, |id| id.len() <= MAX_CALL_ID)
}

/// What to replay with each part. The server refuses reasoning without the item that followed it,
/// and an item's id without the reasoning before it, so a reply that is no longer whole goes
/// without both.
fn replays(parts: &[&Part], is_own: bool) -> Vec<Replay> {
    let read = |part: &Part| match part {
        Part::Text { opaque, .. }
        | Part::Reasoning { opaque, .. }
        | Part::HostedCall { opaque, .. } => opaque.as_ref()?.parse::<Replay>(),
        Part::ToolCall(call) => call.opaque.as_ref()?.parse(),
        _ => None,
    };
    let replays: Vec<_> = parts
        .iter()
        .map(|part| read(part).filter(|_| is_own).unwrap_or_default())
        .collect();
    let is_reasoning = |part: &Part| matches!(part, Part::Reasoning { .. });
    let is_intact = |(part, replay): (_, &Replay)| {
        replay.of == replays.len() && (!is_reasoning(part) || replay.item.is_some())
    };
    let is_whole = parts.iter().copied().zip(&replays).all(is_intact);
    let ends_in_reasoning = parts.last().copied().is_some_and(is_reasoning);
    if is_whole && !ends_in_reasoning {
        return replays;
    }
    replays
        .into_iter()
        .map(|replay| Replay {
            phase: replay.phase,
            ..Replay::default()
        })
        .collect()
}

fn write_content<'a>(
    text: &str,
    media: impl Iterator<Item = &'a Media>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut media = media.peekable();
    if media.peek().is_none() {
        out.json(text);
        return Ok(());
    }
    out.raw("[");
    if !text.is_empty() {
        out.raw(r#"{"type":"input_text","text":"#)
            .json(text)
            .raw("},");
    }
    for media in media {
        match &media.source {
            _ if media.is_image() => {
                out.raw(r#"{"type":"input_image","detail":"auto","image_url":"#)
            }
            MediaSource::Url(_) => out.raw(r#"{"type":"input_file","file_url":"#),
            _ => out
                .raw(r#"{"type":"input_file","filename":"#)
                .json(file_name(media))
                .raw(r#","file_data":"#),
        };
        write_url(out, media)?;
        out.raw("},");
    }
    out.close("]");
    Ok(())
}
