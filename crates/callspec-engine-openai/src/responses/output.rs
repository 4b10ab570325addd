//! One output item of a Responses reply: read from its JSON, and made a part of the message.

use callspec_core::{Citation, HostedCall, Opaque, Part, Result, ToolCall};
use callspec_dialect::{List, Loose, parse};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::Replay;
use super::hosted::{self, Annotation};
use crate::wire::arguments_text;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Message,
    Reasoning,
    Call,
    Other,
}

/// One output item: built from deltas, then replaced by its final form if that comes.
#[derive(Default)]
pub(super) struct Output {
    pub(super) kind: Kind,
    pub(super) index: Option<u64>,
    /// Text, reasoning or arguments.
    pub(super) text: String,
    pub(super) refusal: String,
    pub(super) call_id: String,
    pub(super) name: String,
    pub(super) replay: Replay,
    pub(super) hosted_call: Option<HostedCall>,
    /// Their spans count from the start of `text`.
    pub(super) citations: Vec<Citation>,
    pub(super) is_done: bool,
}

impl Output {
    pub(super) fn has_text(&self) -> bool {
        self.kind == Kind::Message && !self.text.is_empty()
    }

    pub(super) fn complete(&mut self, mut done: Output) {
        if done.text.is_empty() {
            done.text = std::mem::take(&mut self.text);
        }
        *self = done;
    }

    /// `count` is the number of items in the reply.
    pub(super) fn into_part(self, count: usize) -> Part {
        let opaque = Opaque::new(&Replay {
            of: count,
            ..self.replay
        });
        let text = self.text;
        match self.kind {
            Kind::Message => Part::Text { text, opaque },
            Kind::Other if let Some(call) = self.hosted_call => Part::HostedCall { call, opaque },
            Kind::Reasoning | Kind::Other => Part::Reasoning { text, opaque },
            Kind::Call => {
                let call = ToolCall::new(self.call_id, self.name, text);
                Part::ToolCall(call.with_opaque(opaque))
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct WireItem<'a> {
    r#type: Loose<'a>,
    id: Loose<'a>,
    phase: Loose<'a>,
    call_id: Loose<'a>,
    name: Loose<'a>,
    arguments: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    summary: Option<&'a RawValue>,
    encrypted_content: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Piece<'a> {
    text: Loose<'a>,
    refusal: Loose<'a>,
    annotations: List<Annotation>,
}

/// A reasoning item as the server takes it back: without `status`.
#[derive(Serialize)]
struct ReasoningInput<'a> {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    summary: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encrypted_content: Option<&'a str>,
}

pub(super) fn read_item(json: &str) -> Result<Output> {
    let item: WireItem<'_> = parse(json)?;
    let owned = |text: &Loose<'_>| text.non_empty().map(str::to_owned);
    let replay = Replay {
        id: owned(&item.id),
        phase: owned(&item.phase),
        ..Replay::default()
    };
    let mut output = Output {
        replay,
        ..Output::default()
    };
    match item.r#type.as_str() {
        "message" => {
            for piece in pieces(item.content)? {
                output.citations.extend(hosted::citations(
                    &piece.annotations.0,
                    piece.text.as_str(),
                    output.text.len(),
                ));
                output.text.push_str(piece.text.as_str());
                output.refusal.push_str(piece.refusal.as_str());
            }
        }
        "function_call" => {
            output.kind = Kind::Call;
            output.text = arguments_text(item.arguments)?;
            output.call_id = item.call_id.as_str().to_owned();
            output.name = item.name.as_str().to_owned();
        }
        "reasoning" => {
            let summary = pieces(item.summary)?;
            let content = pieces(item.content)?;
            let texts: Vec<_> = summary
                .iter()
                .chain(&content)
                .filter_map(|piece| piece.text.non_empty())
                .collect();
            output.kind = Kind::Reasoning;
            output.text = texts.join("\n\n");
            let input = ReasoningInput {
                r#type: "reasoning",
                id: item.id.non_empty(),
                summary: item.summary.map_or_else(|| parse("[]"), Ok)?,
                content: item.content.filter(|_| !content.is_empty()),
                encrypted_content: item.encrypted_content.non_empty(),
            };
            // With only an id, the server would look for an item that it was told not to store.
            let stands_alone = input.content.is_some() || input.encrypted_content.is_some();
            output.replay.item = to_raw_value(&input).ok().filter(|_| stands_alone);
        }
        kind => {
            output.kind = Kind::Other;
            output.hosted_call = hosted::call(kind, json);
            output.replay.item = Some(parse(json)?);
        }
    }
    Ok(output)
}

fn pieces(list: Option<&RawValue>) -> Result<Vec<Piece<'_>>> {
    match list.map_or("[]", RawValue::get) {
        text if text.starts_with('"') => Ok(vec![Piece {
            text: parse(text)?,
            ..Piece::default()
        }]),
        list => parse(list).map(|List(pieces)| pieces),
    }
}
