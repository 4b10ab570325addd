//! OpenAI's own tools: how they are declared, their calls, and the sources that they find.

use callspec_core::{Citation, Error, HostedCall, HostedTool, Result};
use callspec_dialect::unsupported;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) fn declaration(tool: HostedTool) -> Result<Value> {
    match tool {
        HostedTool::WebSearch => Ok(json!({ "type": "web_search" })),
        HostedTool::CodeExecution => {
            Ok(json!({ "type": "code_interpreter", "container": { "type": "auto" } }))
        }
        HostedTool::WebFetch => Err(Error::Config(
            "OpenAI has no tool that only fetches: `HostedTool::WebSearch` opens pages too".into(),
        )),
        _ => Err(unsupported("hosted tool")),
    }
}

/// The call that an output item of the type `kind` stands for, if any.
pub(super) fn call(kind: &str, json: &str) -> Option<HostedCall> {
    let tool = kind.strip_suffix("_call")?;
    let item: Value = serde_json::from_str(json).ok()?;
    let action = &item["action"];
    let (name, arguments) = match (tool, action["type"].as_str()) {
        ("web_search", Some("open_page" | "find_in_page")) => {
            (HostedTool::WebFetch.name(), action.clone())
        }
        ("web_search", _) => (HostedTool::WebSearch.name(), action.clone()),
        ("code_interpreter", _) => (
            HostedTool::CodeExecution.name(),
            json!({ "code": item["code"] }),
        ),
        _ => (tool, json!({})),
    };
    Some(HostedCall::new(name, arguments.to_string()))
}

/// A note on a piece of text. Its offsets count characters.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Annotation {
    url: Option<String>,
    title: Option<String>,
    filename: Option<String>,
    start_index: Option<usize>,
    end_index: Option<usize>,
}

/// The citations in `text`, which starts at the byte `offset` of its message.
pub(super) fn citations(annotations: &[Annotation], text: &str, offset: usize) -> Vec<Citation> {
    if annotations.is_empty() {
        return Vec::new();
    }
    let starts = text.char_indices().map(|(at, _)| at);
    let boundaries = Vec::from_iter(starts.chain([text.len()]));
    let byte = |index: Option<usize>| Some(offset + boundaries.get(index?)?);
    let cite = |annotation: &Annotation| {
        let mut citation = Citation::default();
        citation.url.clone_from(&annotation.url);
        citation.title = annotation.title.clone().or(annotation.filename.clone());
        let ends = byte(annotation.start_index).zip(byte(annotation.end_index));
        citation.span = ends
            .filter(|(start, end)| start <= end)
            .map(|(start, end)| start..end);
        citation
    };
    let cited = annotations.iter().map(cite);
    cited
        .filter(|citation| citation.url.is_some() || citation.title.is_some())
        .collect()
}
