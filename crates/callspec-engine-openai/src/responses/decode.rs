use callspec_core::engine::{Completion, Deltas, Finish};
use callspec_core::{Item, Opaque, Part, Result, Role, ToolCall, Usage};
use callspec_dialect::{Decoder, List, Loose, MAX_LIST, broken_off, malformed, parse, reported};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::Replay;
use crate::wire::{TokenDetails, arguments_text};

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Event<'a> {
    r#type: Loose<'a>,
    delta: Loose<'a>,
    item_id: Loose<'a>,
    output_index: Loose<'a>,
    summary_index: Loose<'a>,
    content_index: Loose<'a>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Response<'a> {
    status: Loose<'a>,
    output: Option<List<&'a RawValue>>,
    incomplete_details: Option<Incomplete<'a>>,
    usage: Option<WireUsage<'a>>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Incomplete<'a> {
    reason: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct WireUsage<'a> {
    input_tokens: Loose<'a>,
    output_tokens: Loose<'a>,
    input_tokens_details: Option<TokenDetails<'a>>,
    output_tokens_details: Option<TokenDetails<'a>>,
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

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Message,
    Reasoning,
    Call,
    Other,
}

/// One output item: built from deltas, then replaced by its final form if that comes.
#[derive(Default)]
struct Output {
    kind: Kind,
    index: Option<u64>,
    /// Text, reasoning or arguments.
    text: String,
    refusal: String,
    call_id: String,
    name: String,
    replay: Replay,
    is_done: bool,
}

#[derive(Default)]
pub(super) struct Reply {
    outputs: Vec<Output>,
    /// The part of the reasoning that the last delta was in.
    reasoning_part: Option<(usize, Option<u64>)>,
    end: Option<(Finish, String)>,
    usage: Usage,
}

impl Decoder for Reply {
    fn body(&mut self, json: &str) -> Result<()> {
        let response: Response<'_> = parse(json)?;
        if response.output.is_none()
            && response.error.is_none()
            && response.status.non_empty().is_none()
        {
            return Err(malformed(format_args!("it has no output: {json:.4096}")));
        }
        self.conclude(
            &response,
            response.status.non_empty().unwrap_or("completed"),
        )
    }

    fn event(&mut self, data: &str, deltas: &Deltas) -> Result<bool> {
        if data == "[DONE]" {
            return Ok(true);
        }
        let event: Event<'_> = parse(data)?;
        let (name, delta) = (
            event.r#type.as_str().trim_start_matches("response."),
            event.delta.as_str(),
        );
        match name {
            _ if name == "error" || event.error.is_some() => return Err(reported(data)),
            "output_text.delta" => {
                self.growing(&event, Kind::Message)?.1.text.push_str(delta);
                deltas.text(delta);
            }
            "refusal.delta" => self
                .growing(&event, Kind::Message)?
                .1
                .refusal
                .push_str(delta),
            "function_call_arguments.delta" => {
                self.growing(&event, Kind::Call)?.1.text.push_str(delta)
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" if !delta.is_empty() => {
                let (at, _) = self.growing(&event, Kind::Reasoning)?;
                let part = (
                    at,
                    event.summary_index.count().or(event.content_index.count()),
                );
                let text = &mut self.outputs[at].text;
                if self
                    .reasoning_part
                    .replace(part)
                    .is_some_and(|last| last != part)
                {
                    text.push_str(if text.is_empty() { "" } else { "\n\n" });
                    deltas.reasoning("\n\n");
                }
                text.push_str(delta);
                deltas.reasoning(delta);
            }
            "output_item.added" | "output_item.done" => {
                let mut output = read_item(event.item.map_or("{}", RawValue::get))?;
                (output.index, output.is_done) =
                    (event.output_index.count(), name == "output_item.done");
                self.place(output)?;
            }
            "completed" | "incomplete" | "failed" | "done" => {
                let response: Response<'_> = parse(event.response.map_or("{}", RawValue::get))?;
                let stated = response
                    .status
                    .non_empty()
                    .filter(|_| matches!(name, "completed" | "done"));
                self.conclude(&response, stated.unwrap_or(name))?;
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    fn finish(self) -> Result<Completion> {
        let (finish, reason) = self.end.ok_or_else(broken_off)?;
        let refusal: String = self
            .outputs
            .iter()
            .map(|output| output.refusal.as_str())
            .collect();
        let of = self.outputs.len();
        let parts = self.outputs.into_iter().map(
            |Output {
                 kind,
                 text,
                 call_id,
                 name,
                 replay,
                 ..
             }| {
                let opaque = Opaque::new(&Replay { of, ..replay });
                match kind {
                    Kind::Message => Part::Text { text, opaque },
                    Kind::Reasoning | Kind::Other => Part::Reasoning { text, opaque },
                    Kind::Call => {
                        Part::ToolCall(ToolCall::new(call_id, name, text).with_opaque(opaque))
                    }
                }
            },
        );
        let mut completion = Completion::new(Item::new(Role::Assistant, parts.collect()));
        completion.finish = if refusal.is_empty() {
            finish
        } else {
            Finish::Refused
        };
        completion.refusal = Some(refusal).filter(|refusal| !refusal.is_empty());
        (completion.finish_reason, completion.usage) = (Some(reason), self.usage);
        Ok(completion)
    }
}

impl Reply {
    /// Servers leave out the index or the id, and gateways change ids between events.
    fn find(&self, kind: Kind, index: Option<u64>, id: Option<&str>) -> Option<usize> {
        let last = |is: &dyn Fn(&Output) -> bool| {
            self.outputs.iter().rposition(|o| o.kind == kind && is(o))
        };
        let in_place = |o: &Output| index.is_none() || o.index.is_none() || o.index == index;
        let by_id = last(&|o| id.is_some() && o.replay.id.as_deref() == id && in_place(o));
        by_id.or_else(|| {
            last(&|o| {
                !o.is_done
                    && in_place(o)
                    && (index.is_some() || id.is_none() || o.replay.id.is_none())
            })
        })
    }

    fn growing(&mut self, event: &Event<'_>, kind: Kind) -> Result<(usize, &mut Output)> {
        let (index, id) = (event.output_index.count(), event.item_id.non_empty());
        let replay = || Replay {
            id: id.map(str::to_owned),
            ..Replay::default()
        };
        let at = match self.find(kind, index, id) {
            Some(at) => at,
            None => self.push(Output {
                kind,
                index,
                replay: replay(),
                ..Output::default()
            })?,
        };
        Ok((at, &mut self.outputs[at]))
    }

    fn place(&mut self, output: Output) -> Result<()> {
        let same_call = || {
            self.outputs
                .iter()
                .rposition(|o| !o.is_done && !o.call_id.is_empty() && o.call_id == output.call_id)
        };
        let known = same_call()
            .or_else(|| self.find(output.kind, output.index, output.replay.id.as_deref()));
        match known.filter(|_| output.is_done) {
            Some(at) => self.outputs[at].complete(output),
            None => _ = self.push(output)?,
        }
        Ok(())
    }

    fn push(&mut self, output: Output) -> Result<usize> {
        if self.outputs.len() >= MAX_LIST {
            return Err(malformed("it has too many output items"));
        }
        self.outputs.push(output);
        Ok(self.outputs.len() - 1)
    }

    fn conclude(&mut self, response: &Response<'_>, status: &str) -> Result<()> {
        if response.error.is_some()
            || matches!(status, "failed" | "cancelled" | "queued" | "in_progress")
        {
            return Err(reported(
                response
                    .error
                    .map_or(&format!("the response is {status}"), RawValue::get),
            ));
        }
        // The items as they were done are the ones to replay; the final list only fills in what the stream left out.
        let listed = response
            .output
            .as_ref()
            .map_or(&[][..], |List(items)| items);
        if listed.len() > self.outputs.len()
            || !listed.is_empty() && self.outputs.iter().any(|output| !output.is_done)
        {
            let mut streamed = std::mem::take(&mut self.outputs);
            for item in listed {
                let listed = read_item(item.get())?;
                let same = |o: &Output| o.kind == listed.kind && o.replay.id == listed.replay.id;
                let mut output = streamed
                    .iter()
                    .position(same)
                    .map(|at| streamed.remove(at))
                    .unwrap_or_default();
                if !output.is_done {
                    output.complete(listed);
                }
                self.outputs.push(output);
            }
        }
        if let Some(usage) = &response.usage {
            usage.input_tokens.update(&mut self.usage.input_tokens);
            usage.output_tokens.update(&mut self.usage.output_tokens);
            TokenDetails::update(
                &usage.input_tokens_details,
                &usage.output_tokens_details,
                &mut self.usage,
            );
        }
        let reason = response
            .incomplete_details
            .as_ref()
            .and_then(|details| details.reason.non_empty());
        let finish = match (status, reason) {
            (_, Some("content_filter")) => Finish::Refused,
            ("incomplete", _) => Finish::Truncated,
            _ => Finish::Complete,
        };
        self.end = Some((finish, reason.unwrap_or(status).to_owned()));
        Ok(())
    }
}

impl Output {
    fn complete(&mut self, mut done: Output) {
        if done.text.is_empty() {
            done.text = std::mem::take(&mut self.text);
        }
        *self = done;
    }
}

fn read_item(json: &str) -> Result<Output> {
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
                output.text.push_str(piece.text.as_str());
                output.refusal.push_str(piece.refusal.as_str());
            }
        }
        "function_call" => {
            (output.kind, output.text) = (Kind::Call, arguments_text(item.arguments)?);
            (output.call_id, output.name) = (
                item.call_id.as_str().to_owned(),
                item.name.as_str().to_owned(),
            );
        }
        "reasoning" => {
            let (summary, content) = (pieces(item.summary)?, pieces(item.content)?);
            let texts: Vec<_> = summary
                .iter()
                .chain(&content)
                .filter_map(|piece| piece.text.non_empty())
                .collect();
            (output.kind, output.text) = (Kind::Reasoning, texts.join("\n\n"));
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
        _ => (output.kind, output.replay.item) = (Kind::Other, Some(parse(json)?)),
    }
    Ok(output)
}

fn pieces(list: Option<&RawValue>) -> Result<Vec<Piece<'_>>> {
    match list.map_or("[]", RawValue::get) {
        text if text.starts_with('"') => Ok(vec![Piece {
            text: parse(text)?,
            refusal: Loose::Absent,
        }]),
        list => parse(list).map(|List(pieces)| pieces),
    }
}
