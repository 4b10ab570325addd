use callspec_core::engine::{Request, Target};
use callspec_core::{Item, Media, MediaSource, Opaque, Part, Result, Role};
use callspec_dialect::{
    Api, BodyWriter, Downloads, GEMINI_PLACEHOLDER_SIGNATURE, WriteJson, replayable_name,
};
use callspec_http::Body;

use crate::LOCAL_ID_PREFIX;
use crate::grounding::is_whole_part;
use crate::head::head;

pub(crate) fn body(
    request: &Request<'_>,
    api: &Api,
    target: &Target,
    downloads: &mut Downloads,
) -> Result<Body> {
    let head = request.head(target, || head(request, api))?;
    let mut body = BodyWriter::new(&head);
    let before = r#""systemInstruction":{"parts":[{"text":"#;
    body.instructions(request, target, before, "}]},")?;
    body.raw(r#""contents":["#);
    body.finish_with(request.history(), target, |item, out| {
        write_content(item, target.owns(item), out, downloads)
    })
}

fn write_content(
    item: &Item,
    is_own: bool,
    out: &mut Vec<u8>,
    downloads: &mut Downloads,
) -> Result<()> {
    // Calls without an id of Gemini's own are paired with their results by order.
    let write_id = |id: &str, out: &mut Vec<u8>| {
        if is_own && !id.starts_with(LOCAL_ID_PREFIX) {
            out.raw(r#""id":"#).json(id).raw(",");
        }
    };
    let mut placeholder = Some(GEMINI_PLACEHOLDER_SIGNATURE);
    out.raw(if item.role == Role::Assistant {
        r#"{"role":"model","parts":["#
    } else {
        r#"{"role":"user","parts":["#
    });
    for part in &item.parts {
        let own = |opaque| Option::as_ref(opaque).filter(|_| is_own).map(Opaque::json);
        let signature = match part {
            Part::Text { text, opaque } if !text.is_empty() || own(opaque).is_some() => {
                out.raw(r#"{"text":"#).json(text);
                own(opaque)
            }
            Part::Reasoning {
                opaque: Some(kept), ..
            }
            | Part::HostedCall {
                opaque: Some(kept), ..
            } if is_own && is_whole_part(kept) => {
                out.raw(kept.json()).raw(",");
                continue;
            }
            Part::Reasoning { text, opaque } if own(opaque).is_some() => {
                out.raw(r#"{"thought":true,"text":"#).json(text);
                own(opaque)
            }
            Part::ToolCall(call) => {
                out.raw(r#"{"functionCall":{"#);
                write_id(&call.id, out);
                out.raw(r#""name":"#)
                    .json(&replayable_name(&call.name))
                    .raw(r#","args":"#)
                    .raw(call.replayable_arguments())
                    .raw("}");
                // Only the first call of a reply carries a signature.
                own(&call.opaque).or(placeholder.take())
            }
            Part::ToolResult(result) => {
                out.raw(r#"{"functionResponse":{"#);
                write_id(&result.call_id, out);
                out.raw(r#""name":"#).json(&replayable_name(&result.name));
                out.raw(if result.is_error {
                    r#","response":{"error":"#
                } else {
                    r#","response":{"output":"#
                });
                out.json(&result.text).raw("}}");
                None
            }
            Part::Media(media) => {
                write_media(media, out, downloads)?;
                continue;
            }
            _ => continue,
        };
        if let Some(signature) = signature {
            out.raw(r#","thoughtSignature":"#).raw(signature);
        }
        out.raw("},");
    }
    out.close("]},");

    // The content with the results must have exactly one part for each call.
    let mut media = item
        .tool_results()
        .flat_map(|result| &result.media)
        .peekable();
    if media.peek().is_some() {
        out.raw(r#"{"role":"user","parts":["#);
        for media in media {
            write_media(media, out, downloads)?;
        }
        out.close("]},");
    }
    Ok(())
}

fn write_media(media: &Media, out: &mut Vec<u8>, downloads: &mut Downloads) -> Result<()> {
    const GOOGLES_OWN: [&str; 4] = [
        "gs://",
        "https://generativelanguage.googleapis.com/",
        "https://www.youtube.com/",
        "https://youtu.be/",
    ];
    match &media.source {
        MediaSource::Url(url) if GOOGLES_OWN.iter().any(|start| url.starts_with(start)) => {
            out.raw(r#"{"fileData":{"fileUri":"#).json(url)
        }
        _ => out
            .raw(r#"{"inlineData":{"data":"#)
            .json(&downloads.base64(media)?),
    };
    out.raw(r#","mimeType":"#).json(&media.mime_type).raw("}},");
    Ok(())
}
