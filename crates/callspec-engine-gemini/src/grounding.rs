//! What a reply says of hosted tools: parts of their own, and metadata on searches and sources.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use callspec_core::{Citation, HostedCall, HostedTool, Item, Opaque, Part, Result, Usage};
use callspec_dialect::{List, MAX_LIST, count_hosted_calls, malformed, parse};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// A part of a hosted tool, whose `field` has `content`. It is kept whole, to go back as it came.
pub(crate) fn hosted_part(field: &str, content: &RawValue, signature: Option<&Opaque>) -> Part {
    let mut whole = BTreeMap::from([(field, content)]);
    if let Some(signature) = signature.and_then(Opaque::parse) {
        whole.insert("thoughtSignature", signature);
    }
    let opaque = Opaque::new(&whole);
    let call = match field {
        "executableCode" => HostedCall::new(HostedTool::CodeExecution.name(), content.get()),
        "toolCall" => {
            let call: Value = serde_json::from_str(content.get()).unwrap_or_default();
            let name = match call["toolType"].as_str().unwrap_or_default() {
                "GOOGLE_SEARCH_WEB" => HostedTool::WebSearch.name(),
                "URL_CONTEXT" => HostedTool::WebFetch.name(),
                other => other,
            };
            HostedCall::new(name, call["args"].to_string())
        }
        _ => {
            return Part::Reasoning {
                text: String::new(),
                opaque,
            };
        }
    };
    Part::HostedCall { call, opaque }
}

/// Any other opaque data of this dialect is a signature, which is a string.
pub(crate) fn is_whole_part(opaque: &Opaque) -> bool {
    opaque.json().starts_with('{')
}

/// The grounding metadata of a reply. In a stream it comes in pieces, which add up.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Grounding {
    web_search_queries: List<String>,
    grounding_chunks: List<Source>,
    grounding_supports: List<Support>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Source {
    web: Page,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    uri: Option<String>,
    title: Option<String>,
}

/// A passage of the answer, and the positions of its sources.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Support {
    segment: Segment,
    grounding_chunk_indices: List<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Segment {
    start_index: usize,
    end_index: usize,
    text: String,
}

impl Grounding {
    pub(crate) fn read(&mut self, json: &RawValue) -> Result<()> {
        let more: Self = parse(json.get())?;
        self.web_search_queries.0.extend(more.web_search_queries.0);
        self.grounding_chunks.0.extend(more.grounding_chunks.0);
        self.grounding_supports.0.extend(more.grounding_supports.0);
        if self.grounding_chunks.0.len() + self.grounding_supports.0.len() > MAX_LIST {
            return Err(malformed("it has too many sources"));
        }
        Ok(())
    }

    /// Adds the searches and citations to `reply`, and counts its hosted calls.
    pub(crate) fn add_to(&self, reply: &mut Item, usage: &mut Usage) {
        let queries = BTreeSet::from_iter(&self.web_search_queries.0);
        let search = HostedTool::WebSearch.name();
        // Without functions beside it, a search has no part of its own.
        if !queries.is_empty() && !reply.hosted_calls().any(|call| call.name == search) {
            let call = HostedCall::new(search, json!({ "queries": queries }).to_string());
            reply.parts.push(Part::HostedCall { call, opaque: None });
        }
        count_hosted_calls(reply, usage);
        // Each different query is billed.
        if !queries.is_empty() {
            usage.web_searches = queries.len().try_into().unwrap_or(u32::MAX);
        }
        if !self.grounding_supports.0.is_empty() {
            let citations = self.citations(&reply.text());
            reply.parts.extend(citations);
        }
    }

    fn citations(&self, answer: &str) -> Vec<Part> {
        let mut parts = Vec::new();
        for support in &self.grounding_supports.0 {
            let span = support.segment.span_in(answer);
            let indices = support.grounding_chunk_indices.0.iter();
            let sources = indices.filter_map(|index| self.grounding_chunks.0.get(*index));
            for source in sources.take(MAX_LIST - parts.len()) {
                let mut citation = Citation::default();
                citation.url.clone_from(&source.web.uri);
                citation.title.clone_from(&source.web.title);
                citation.span.clone_from(&span);
                parts.push(Part::Citation(Box::new(citation)));
            }
        }
        parts
    }
}

impl Segment {
    /// Its offsets count from the start of one part, and the answer may have several.
    fn span_in(&self, answer: &str) -> Option<Range<usize>> {
        let stated = self.start_index..self.end_index;
        if answer.get(stated.clone()) == Some(&self.text) {
            return Some(stated);
        }
        let start = answer.find(&self.text)?;
        Some(start..start + self.text.len())
    }
}
