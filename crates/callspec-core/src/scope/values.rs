use std::any::Any;
use std::sync::Arc;

/// Values that are found by their type. The latest of a type wins.
#[derive(Clone, Default)]
pub(crate) struct Values(Vec<Arc<dyn Any + Send + Sync>>);

impl Values {
    pub(crate) fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.0.retain(|held| !held.is::<T>());
        self.0.push(Arc::new(value));
    }

    pub(crate) fn extend(&mut self, newer: Values) {
        self.0.extend(newer.0);
    }

    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().rev().find_map(|held| held.downcast_ref())
    }

    pub(crate) fn get_shared<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0
            .iter()
            .rev()
            .find_map(|held| held.clone().downcast().ok())
    }
}
