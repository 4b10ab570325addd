//! What an agent's answer has to be.

use std::any::{Any, TypeId};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{BoxFuture, Result, Schema, Verdict};

/// An answer that was read as its agent's output type.
pub(crate) type Typed = Box<dyn Any + Send>;

/// An output type other than plain text.
#[derive(Clone)]
pub(super) struct OutputType {
    pub(super) id: TypeId,
    pub(super) schema: Schema,
    parse: fn(&Schema, &str) -> serde_json::Result<Typed>,
}

impl OutputType {
    /// `None` for `String`.
    pub(super) fn of<T: DeserializeOwned + JsonSchema + Send + 'static>() -> Option<Self> {
        let id = TypeId::of::<T>();
        (id != TypeId::of::<String>()).then(|| Self {
            id,
            schema: Schema::of::<T>(),
            parse: |schema, text| Ok(Box::new(schema.parse::<T>(text)?)),
        })
    }

    pub(super) fn parse(&self, text: &str) -> serde_json::Result<Typed> {
        (self.parse)(&self.schema, text)
    }
}

/// Judges the text of an answer.
pub(crate) type Validator = Arc<dyn Fn(&str) -> BoxFuture<'static, Result<Verdict>> + Send + Sync>;

/// It reads its own `T` from the text, so that `check` can own that.
pub(super) fn validator<T, F>(
    check: impl FnOnce(T) -> F + Clone + Send + Sync + 'static,
) -> Validator
where
    T: DeserializeOwned + JsonSchema + 'static,
    F: Future<Output = Result<Verdict>> + Send + 'static,
{
    let is_text = TypeId::of::<T>() == TypeId::of::<String>();
    let schema = Schema::of::<T>();
    Arc::new(move |text| {
        let answer = if is_text {
            serde_json::from_value(text.into())
        } else {
            schema.parse(text)
        };
        match answer {
            Ok(answer) => Box::pin(check.clone()(answer)),
            Err(misfit) => Box::pin(std::future::ready(Ok(Verdict::reject(misfit.to_string())))),
        }
    })
}
