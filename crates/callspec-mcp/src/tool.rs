use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use callspec_core::tool::{Tool, ToolDefinition, ToolError, ToolOutput, free_name};
use callspec_core::{BoxFuture, Media, MediaSource, Schema, Scope, ToolCall};
use callspec_util::media::MediaType;
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ContentBlock, EmbeddedResource, ErrorCode,
    ResourceContents,
};

use crate::Link;

/// One tool of an [`McpServer`](crate::McpServer).
#[derive(Clone)]
pub struct McpTool {
    definition: ToolDefinition,
    remote_name: Cow<'static, str>,
    link: Arc<Link>,
    needs_approval: bool,
}

impl McpTool {
    /// Lets the call go on when the tool fails or times out. The model is told that it failed, but
    /// never the error's text, which is logged as a warning.
    #[must_use]
    pub fn recoverable(mut self) -> Self {
        self.definition.recoverable = true;
        self
    }

    /// Pauses the turn before each call, until a person has approved its arguments.
    #[must_use]
    pub fn needs_approval(self) -> Self {
        Self {
            needs_approval: true,
            ..self
        }
    }

    /// Says that it changes nothing, so that it is no [effect](callspec_core::Effect).
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.definition.read_only = true;
        self
    }

    /// Lets a resumed turn run it again if it began and never ended.
    #[must_use]
    pub fn repeatable(mut self) -> Self {
        self.definition.repeatable = true;
        self
    }
}

pub(crate) fn from_listing(listed: Vec<rmcp::model::Tool>, link: &Arc<Link>) -> Vec<McpTool> {
    let mut taken = HashSet::new();
    let convert = |tool: rmcp::model::Tool| {
        let name = free_name(&format!("{}{}", link.server.prefix, tool.name), &mut taken);
        let parameters = Schema::from_json(Arc::unwrap_or_clone(tool.input_schema).into());
        let mut definition =
            ToolDefinition::new(name, tool.description.unwrap_or_default(), parameters);
        definition.timeout = Some(link.server.timeout);
        McpTool {
            definition,
            remote_name: tool.name,
            link: link.clone(),
            needs_approval: false,
        }
    };
    listed.into_iter().map(convert).collect()
}

impl Tool for McpTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn needs_approval(&self, _: &ToolCall) -> bool {
        self.needs_approval
    }

    fn run<'a>(
        &'a self,
        call: &'a ToolCall,
        _: &'a Scope,
    ) -> BoxFuture<'a, Result<ToolOutput, ToolError>> {
        Box::pin(async move {
            let mut arguments =
                serde_json::from_str(&call.arguments).map_err(ToolError::bad_arguments)?;
            self.definition
                .parameters
                .drop_refused_nulls(&mut arguments);
            let arguments = serde_json::from_value(arguments).map_err(ToolError::bad_arguments)?;
            let request =
                CallToolRequestParams::new(self.remote_name.clone()).with_arguments(arguments);
            match self.link.connection().await?.call_tool(request).await {
                Err(ServiceError::McpError(error)) if error.code == ErrorCode::INVALID_PARAMS => {
                    Err(ToolError::bad_arguments(error.message))
                }
                // A reply that cannot be read is no word of the server's.
                Err(ServiceError::McpError(error)) if error.code != ErrorCode::PARSE_ERROR => {
                    Err(ToolError::for_model(error.message))
                }
                result => output(result?),
            }
        })
    }
}

fn output(result: CallToolResult) -> Result<ToolOutput, ToolError> {
    let mut texts = Vec::new();
    let mut media = Vec::new();
    for block in result.content {
        let (mime_type, data) = match block {
            ContentBlock::Image(image) => (image.mime_type, image.data),
            ContentBlock::Audio(audio) => (audio.mime_type, audio.data),
            ContentBlock::Resource(EmbeddedResource {
                resource:
                    ResourceContents::BlobResourceContents {
                        mime_type, blob, ..
                    },
                ..
            }) => (mime_type.unwrap_or_default(), blob),
            ContentBlock::Text(text) => {
                texts.push(text.text);
                continue;
            }
            other => {
                texts.push(serde_json::to_string(&other)?);
                continue;
            }
        };
        match Media::new(&mime_type, MediaSource::Base64(data.into())) {
            piece if MediaType::portable(&piece.mime_type).is_some() => media.push(piece),
            _ => texts.push(format!("[Content of the type {mime_type:?} is left out.]")),
        }
    }
    // A server should repeat its structured result as text, but need not.
    if texts.is_empty()
        && let Some(json) = result.structured_content
    {
        texts.push(json.to_string());
    }
    let text = texts.join("\n");
    if result.is_error == Some(true) {
        return Err(ToolError::for_model(text));
    }
    let mut output = ToolOutput::text(text);
    for piece in media {
        output = output.with(piece);
    }
    Ok(output)
}

impl fmt::Debug for McpTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("McpTool")
            .field(&self.definition.name)
            .finish()
    }
}
