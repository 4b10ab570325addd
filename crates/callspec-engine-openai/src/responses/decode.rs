//! Reads a Responses reply, whole or streamed.
//!
//! A reply is a list of output items. In a stream each may arrive three times: as deltas, in its
//! final form when it is done, and in the list of the last event. The final form wins, since it is
//! what the server takes back. The list only supplies the items that were never done.

use callspec_core::engine::{Completion, Deltas, Finish};
use callspec_core::{Item, Part, Result, Role, Usage};
use callspec_dialect::{
    Decoder, List, Loose, MAX_LIST, broken_off, count_hosted_calls, finish_of, malformed, parse,
    reported,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Replay;
use super::commentary::PARAGRAPH_BREAK;
use super::output::{Kind, Output, read_item};
use crate::wire::TokenDetails;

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
        let status = response.status.non_empty().unwrap_or("completed");
        self.conclude(&response, status)
    }

    fn event(&mut self, data: &str, deltas: &Deltas) -> Result<bool> {
        if data == "[DONE]" {
            return Ok(true);
        }
        let event: Event<'_> = parse(data)?;
        let name = event.r#type.as_str().trim_start_matches("response.");
        if name == "error" || event.error.is_some() {
            return Err(reported(data));
        }
        let delta = event.delta.as_str();
        match name {
            "output_text.delta" => {
                let at = self.find_or_add(&event, Kind::Message)?;
                if self.outputs[at].text.is_empty()
                    && !delta.is_empty()
                    && self.commentary_before(at).is_some()
                {
                    deltas.text(PARAGRAPH_BREAK);
                }
                self.outputs[at].text.push_str(delta);
                deltas.text(delta);
            }
            "refusal.delta" => {
                let at = self.find_or_add(&event, Kind::Message)?;
                self.outputs[at].refusal.push_str(delta);
            }
            "function_call_arguments.delta" => {
                let at = self.find_or_add(&event, Kind::Call)?;
                let call = &mut self.outputs[at];
                call.text.push_str(delta);
                deltas.tool_arguments(&call.call_id, &call.name, delta);
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" if !delta.is_empty() => {
                self.add_reasoning(&event, deltas)?;
            }
            "output_item.added" | "output_item.done" => {
                let mut output = read_item(event.item.map_or("{}", RawValue::get))?;
                output.index = event.output_index.count();
                output.is_done = name == "output_item.done";
                if let Some(call) = output.hosted_call.as_ref().filter(|_| output.is_done) {
                    deltas.hosted_call(call);
                }
                if output.kind == Kind::Call && !output.is_done {
                    deltas.tool_call(&output.call_id, &output.name);
                }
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

    fn finish(mut self) -> Result<Completion> {
        self.end_paragraphs();
        let citations = self.take_citations();
        let (finish, reason) = self.end.ok_or_else(broken_off)?;
        let refusal: String = self
            .outputs
            .iter()
            .map(|output| output.refusal.as_str())
            .collect();
        let count = self.outputs.len();
        let parts = self
            .outputs
            .into_iter()
            .map(|output| output.into_part(count));
        let mut completion =
            Completion::new(Item::new(Role::Assistant, parts.chain(citations).collect()));
        count_hosted_calls(&completion.item, &mut self.usage);
        completion.finish = if refusal.is_empty() {
            finish
        } else {
            Finish::Refused
        };
        completion.refusal = Some(refusal).filter(|refusal| !refusal.is_empty());
        completion.finish_reason = Some(reason);
        completion.usage = self.usage;
        Ok(completion)
    }
}

impl Reply {
    /// The position of the last text before the output `at`, if that is commentary.
    fn commentary_before(&self, at: usize) -> Option<usize> {
        let before = self.outputs[..at].iter().rposition(Output::has_text)?;
        self.outputs[before]
            .replay
            .is_commentary()
            .then_some(before)
    }

    fn end_paragraphs(&mut self) {
        for at in 0..self.outputs.len() {
            if self.outputs[at].has_text()
                && let Some(before) = self.commentary_before(at)
            {
                self.outputs[before].text.push_str(PARAGRAPH_BREAK);
            }
        }
    }

    /// The citations of all the messages, with spans that count from the start of the first.
    fn take_citations(&mut self) -> Vec<Part> {
        let mut parts = Vec::new();
        let mut offset = 0;
        for message in self
            .outputs
            .iter_mut()
            .filter(|output| output.kind == Kind::Message)
        {
            for mut citation in message.citations.drain(..) {
                citation.span = citation
                    .span
                    .map(|span| span.start + offset..span.end + offset);
                parts.push(Part::Citation(Box::new(citation)));
            }
            offset += message.text.len();
        }
        parts
    }

    /// Servers leave out the index or the id, and gateways change ids between events.
    fn find(&self, kind: Kind, index: Option<u64>, id: Option<&str>) -> Option<usize> {
        let in_place = |output: &Output| {
            output.kind == kind
                && (index.is_none() || output.index.is_none() || output.index == index)
        };
        let has_id =
            |output: &Output| id.is_some() && output.replay.id.as_deref() == id && in_place(output);
        let may_continue = |output: &Output| {
            // Without an index, a different id is all that tells two items apart.
            let id_allows = index.is_some() || id.is_none() || output.replay.id.is_none();
            !output.is_done && in_place(output) && id_allows
        };
        let by_id = self.outputs.iter().rposition(has_id);
        by_id.or_else(|| self.outputs.iter().rposition(may_continue))
    }

    /// The position of the output that a delta adds to.
    fn find_or_add(&mut self, event: &Event<'_>, kind: Kind) -> Result<usize> {
        let index = event.output_index.count();
        let id = event.item_id.non_empty();
        if let Some(at) = self.find(kind, index, id) {
            return Ok(at);
        }
        let replay = Replay {
            id: id.map(str::to_owned),
            ..Replay::default()
        };
        self.push(Output {
            kind,
            index,
            replay,
            ..Output::default()
        })
    }

    /// Adds a delta of reasoning, with a blank line between one part and the next.
    fn add_reasoning(&mut self, event: &Event<'_>, deltas: &Deltas) -> Result<()> {
        let at = self.find_or_add(event, Kind::Reasoning)?;
        let part_index = event.summary_index.count().or(event.content_index.count());
        let part = (at, part_index);
        let previous = self.reasoning_part.replace(part);
        let text = &mut self.outputs[at].text;
        if previous.is_some_and(|previous| previous != part) {
            if !text.is_empty() {
                text.push_str("\n\n");
            }
            deltas.reasoning("\n\n");
        }
        let delta = event.delta.as_str();
        text.push_str(delta);
        deltas.reasoning(delta);
        Ok(())
    }

    fn place(&mut self, output: Output) -> Result<()> {
        let is_same_call = |known: &Output| {
            !known.is_done && !known.call_id.is_empty() && known.call_id == output.call_id
        };
        let same_call = self.outputs.iter().rposition(is_same_call);
        let known =
            same_call.or_else(|| self.find(output.kind, output.index, output.replay.id.as_deref()));
        if output.is_done
            && let Some(at) = known
        {
            self.outputs[at].complete(output);
        } else {
            self.push(output)?;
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
            return Err(match response.error {
                Some(error) => reported(error.get()),
                None => reported(&format!("the response is {status}")),
            });
        }
        if let Some(List(items)) = &response.output {
            self.fill_in(items)?;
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
            _ => finish_of(status),
        };
        self.end = Some((finish, reason.unwrap_or(status).to_owned()));
        Ok(())
    }

    /// The items as they were done are the ones to replay; the final list only fills in what the
    /// stream left out.
    fn fill_in(&mut self, items: &[&RawValue]) -> Result<()> {
        let has_more = items.len() > self.outputs.len();
        let has_unfinished = self.outputs.iter().any(|output| !output.is_done);
        if items.is_empty() || !(has_more || has_unfinished) {
            return Ok(());
        }
        let mut streamed = std::mem::take(&mut self.outputs);
        for item in items {
            let listed = read_item(item.get())?;
            let is_same = |output: &Output| {
                output.kind == listed.kind && output.replay.id == listed.replay.id
            };
            let mut output = match streamed.iter().position(is_same) {
                Some(at) => streamed.remove(at),
                None => Output::default(),
            };
            if !output.is_done {
                output.complete(listed);
            }
            self.outputs.push(output);
        }
        Ok(())
    }
}
