//! Telling a runner which types a flow looks for in vain in an error.

use std::fmt;
use std::sync::{Arc, Mutex};

use callspec_util::lock;

type Watcher = Arc<dyn Fn(&'static str) + Send + Sync>;

/// Where an error keeps the one who is told.
#[derive(Default)]
pub(super) struct DowncastWatch(Mutex<Option<Watcher>>);

impl DowncastWatch {
    pub(super) fn set(&self, watcher: Watcher) {
        *lock(&self.0) = Some(watcher);
    }

    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    /// Passes on what came of looking for an `E`, and reports it if that is nothing.
    pub(super) fn report<'a, E>(&self, found: Option<&'a E>) -> Option<&'a E> {
        let watcher = lock(&self.0).clone();
        if let (Some(watcher), None) = (watcher, found) {
            watcher(std::any::type_name::<E>());
        }
        found
    }
}

impl fmt::Debug for DowncastWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
