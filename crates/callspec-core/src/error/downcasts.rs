//! Telling a runner which types a flow looks for in an error.

use std::fmt;
use std::sync::{Arc, Mutex};

use callspec_util::lock;

type Watcher = Arc<dyn Fn(&'static str, bool) + Send + Sync>;

/// Where an error keeps the one who is told.
#[derive(Default)]
pub(super) struct DowncastWatch(Mutex<Option<Watcher>>);

impl DowncastWatch {
    pub(super) fn set(&self, watcher: Watcher) {
        *lock(&self.0) = Some(watcher);
    }

    /// Reports that `found` came of looking for an `E`, and passes it on.
    pub(super) fn report<'a, E>(&self, found: Option<&'a E>) -> Option<&'a E> {
        let watcher = lock(&self.0).clone();
        if let Some(watcher) = watcher {
            watcher(std::any::type_name::<E>(), found.is_some());
        }
        found
    }
}

impl fmt::Debug for DowncastWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
