use std::any::Any;

use callspec_core::tool::{ToolError, ToolOutput};
use serde::Serialize;

/// What a tool function may answer: text as it is, anything else that is `Serialize` as JSON, or a
/// [`ToolOutput`]. `Marker` only keeps the cases apart.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "derive `Serialize` for it, or put `#[callspec::data]` on it"
)]
pub trait IntoToolOutput<Marker> {
    /// What the model is told.
    ///
    /// # Errors
    /// If the value has no JSON form.
    fn into_tool_output(self) -> Result<ToolOutput, ToolError>;
}

impl IntoToolOutput<ToolOutput> for ToolOutput {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(self)
    }
}

impl<T: Serialize + Any> IntoToolOutput<()> for T {
    fn into_tool_output(mut self) -> Result<ToolOutput, ToolError> {
        if let Some(text) = (&mut self as &mut dyn Any).downcast_mut::<String>() {
            return Ok(ToolOutput::text(std::mem::take(text)));
        }
        let json = serde_json::to_string(&self)?;
        Ok(ToolOutput::text(if json.starts_with('"') {
            serde_json::from_str(&json)?
        } else {
            json
        }))
    }
}
