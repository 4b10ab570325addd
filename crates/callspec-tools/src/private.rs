//! What the macros' output refers to. Not part of the API.

pub use callspec_core::Scope;
use callspec_core::tool::{ToolError, ToolOutput};
pub use {schemars, serde};

pub use crate::FunctionTool;
use crate::IntoToolOutput;

pub fn context<T: 'static>(scope: &Scope) -> Result<&T, ToolError> {
    let missing = || {
        format!(
            "it needs a `{}`: give the call or turn one with `.context(..)`",
            std::any::type_name::<T>()
        )
    };
    scope.context().ok_or_else(|| missing().into())
}

// `(&outcome).kind()` picks `FallibleOutcome` for a `Result` under any alias, since it needs one
// reference fewer. Told apart by name instead, an aliased `Result` would be serialised, and its
// error shown to the model.

#[derive(Debug)]
pub struct Fallible;

#[derive(Debug)]
pub struct Infallible;

pub trait FallibleOutcome {
    fn kind(&self) -> Fallible {
        Fallible
    }
}

pub trait AnyOutcome {
    fn kind(&self) -> Infallible {
        Infallible
    }
}

impl<T, E> FallibleOutcome for Result<T, E> {}

impl<T> AnyOutcome for &T {}

impl Fallible {
    pub fn settle<M>(
        self,
        outcome: Result<impl IntoToolOutput<M>, impl Into<ToolError>>,
    ) -> Result<ToolOutput, ToolError> {
        outcome.map_err(Into::into)?.into_tool_output()
    }
}

impl Infallible {
    pub fn settle<M>(self, outcome: impl IntoToolOutput<M>) -> Result<ToolOutput, ToolError> {
        outcome.into_tool_output()
    }
}
