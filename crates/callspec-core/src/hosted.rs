//! Tools that the provider runs itself, and the sources that an answer cites.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A tool that the provider runs within one request. No guardrail, approval or layer sees its calls
/// before they run.
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::ScriptedEngine;
/// # let agent = |name| agent(name).engine(ScriptedEngine::new([]));
/// let reporter = agent("Reporter").hosted_tool(HostedTool::WebSearch).build()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HostedTool {
    /// Searches the web.
    WebSearch,
    /// Reads a page whose address is in the conversation.
    WebFetch,
    /// Runs code in the provider's sandbox.
    CodeExecution,
}

impl HostedTool {
    /// The name that its calls have, with every provider.
    pub fn name(self) -> &'static str {
        match self {
            HostedTool::WebSearch => "web_search",
            HostedTool::WebFetch => "web_fetch",
            HostedTool::CodeExecution => "code_execution",
        }
    }
}

/// A call of a tool that the provider has run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostedCall {
    /// The [name](HostedTool::name) of the tool, or the provider's own for any other.
    pub name: String,
    /// What it was asked, as JSON text in the provider's own shape.
    pub arguments: String,
}

impl HostedCall {
    /// A call of the tool `name`.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            arguments: arguments.into(),
        }
    }
}

/// A source of an answer. It comes from the web, so escape it and check its scheme before showing
/// it as a link.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Citation {
    /// The source's address, unless it is a document that has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The source's title.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The words of the source that are relied on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
    /// The bytes of [the answer's text](crate::Item::text) that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span: Option<Range<usize>>,
}

impl Citation {
    pub(crate) fn memory_size(&self) -> usize {
        let texts = [&self.url, &self.title, &self.quote].into_iter().flatten();
        size_of::<Self>() + texts.map(String::len).sum::<usize>()
    }
}
