//! The windows of recent sessions, kept between their turns.

use std::hash::RandomState;
use std::sync::Mutex;

use callspec_util::lock;
use hashlink::LinkedHashMap;

use super::Window;

/// Windows by session id. The least recently used go first.
#[derive(Default)]
pub(super) struct WindowCache(Mutex<State>);

#[derive(Default)]
struct State {
    windows: LinkedHashMap<String, Cached, RandomState>,
    bytes: usize,
}

#[derive(Default)]
struct Cached {
    window: Window,
    bytes: usize,
}

impl WindowCache {
    /// Removes the session's window. If there is none, it returns an empty one.
    pub(super) fn take(&self, session: &str) -> Window {
        let mut state = lock(&self.0);
        let cached = state.windows.remove(session).unwrap_or_default();
        state.bytes -= cached.bytes;
        cached.window
    }

    /// Measuring and freeing a window walk all of it, so neither is done under the lock that every
    /// turn needs.
    pub(super) fn put(&self, session: &str, window: Window, max_bytes: usize) {
        let bytes = 2 * size_of::<Window>() + session.len() + window.history.memory_size();
        if window.version.is_none() || bytes > max_bytes {
            return;
        }
        let session = session.to_owned();
        let mut evicted = Vec::new();

        let mut state = lock(&self.0);
        state.bytes += bytes;
        if let Some(replaced) = state.windows.insert(session, Cached { window, bytes }) {
            state.bytes -= replaced.bytes;
            evicted.push(replaced);
        }
        while state.bytes > max_bytes
            && let Some((_, oldest)) = state.windows.pop_front()
        {
            state.bytes -= oldest.bytes;
            evicted.push(oldest);
        }
        drop(state);
    }
}
