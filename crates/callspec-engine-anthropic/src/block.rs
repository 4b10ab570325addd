//! The content blocks of a reply, and the parts that they become.

use std::collections::BTreeMap;
use std::ops::Range;

use callspec_core::{Citation, HostedCall, HostedTool, Opaque, Part, ToolCall};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(crate) struct Block {
    pub(crate) kind: Kind,
    pub(crate) index: Option<u64>,
    /// What the deltas add up to: text, thinking or the JSON of an input.
    pub(crate) text: String,
}

pub(crate) enum Kind {
    Text {
        citations: Vec<Box<RawValue>>,
    },
    Thinking {
        signature: String,
    },
    Call(ToolCall),
    /// A hosted tool's call or result, redacted thinking, or a kind that is not known here. It goes
    /// back as it came.
    Other(Box<RawValue>),
}

/// A part for each block, and then the citations.
pub(crate) fn into_parts(blocks: Vec<Block>) -> Vec<Part> {
    let mut cited = Vec::new();
    let mut start = 0;
    for block in &blocks {
        if let Kind::Text { citations } = &block.kind {
            let span = start..start + block.text.len();
            start = span.end;
            cited.extend(citations.iter().map(|wire| citation(wire, span.clone())));
        }
    }
    blocks
        .into_iter()
        .map(Block::into_part)
        .chain(cited)
        .collect()
}

fn citation(wire: &RawValue, span: Range<usize>) -> Part {
    let wire: Value = serde_json::from_str(wire.get()).unwrap_or_default();
    let text = |field: &str| wire[field].as_str().map(str::to_owned);
    let mut citation = Citation::default();
    citation.url = text("url");
    citation.title = text("title").or(text("document_title"));
    citation.quote = text("cited_text");
    citation.span = Some(span);
    Part::Citation(Box::new(citation))
}

impl Block {
    /// The call, if the block is that of a hosted tool.
    pub(crate) fn hosted_call(&self) -> Option<HostedCall> {
        let fields = self.other_fields()?;
        let text = |field| serde_json::from_str::<String>(fields.get(field)?.get()).ok();
        if !matches!(text("type")?.as_str(), "server_tool_use" | "mcp_tool_use") {
            return None;
        }
        let mut name = text("name")?;
        // Running code has a tool for the shell and one for files.
        if name.ends_with("code_execution") {
            name = HostedTool::CodeExecution.name().into();
        }
        let arguments = fields.get("input").map_or("{}", |input| input.get());
        Some(HostedCall::new(name, arguments))
    }

    /// The fields of a block of another kind, with the input that was streamed for it.
    fn other_fields(&self) -> Option<BTreeMap<String, &RawValue>> {
        let Kind::Other(block) = &self.kind else {
            return None;
        };
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(block.get()).ok()?;
        if let Ok(input) = serde_json::from_str(&self.text) {
            fields.insert("input".to_owned(), input);
        }
        fields.contains_key("type").then_some(fields)
    }

    fn into_part(self) -> Part {
        let as_it_came = self.other_fields().and_then(|fields| Opaque::new(&fields));
        if let Some(call) = self.hosted_call() {
            return Part::HostedCall {
                call,
                opaque: as_it_came,
            };
        }
        let Block { kind, text, .. } = self;
        match kind {
            Kind::Text { citations } if citations.is_empty() => Part::text(text),
            Kind::Text { citations } => Part::Text {
                text,
                opaque: Opaque::new(&citations),
            },
            // Unsigned thinking would be refused.
            Kind::Thinking { signature } if signature.is_empty() => {
                Part::Reasoning { text, opaque: None }
            }
            Kind::Thinking { signature } => {
                let block = json!({ "type": "thinking", "thinking": text, "signature": signature });
                Part::Reasoning {
                    text,
                    opaque: Opaque::new(&block),
                }
            }
            // The input that a streamed block starts with is a placeholder.
            Kind::Call(call) if text.is_empty() => Part::ToolCall(call),
            Kind::Call(mut call) => {
                call.arguments = text;
                Part::ToolCall(call)
            }
            Kind::Other(_) => Part::Reasoning {
                text: String::new(),
                opaque: as_it_came,
            },
        }
    }
}
