//! Small helpers that several of callspec's crates share. It knows nothing of agents or HTTP, so
//! any crate may depend on it.
//!
//! ```
//! use callspec_util::setting::tidy;
//!
//! assert_eq!(tidy(" \"sk-123\"\r\n"), "sk-123");
//! ```

mod error;
pub mod host;
pub mod json;
pub mod media;
pub mod setting;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{BoxError, ConfigError};

/// Locks `mutex`, even if a thread panicked while it held the lock.
///
/// Use it only where the lock is never held across a change that a panic could leave half made.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `bytes` in lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    nibbles
        .filter_map(|nibble| char::from_digit(nibble.into(), 16))
        .collect()
}
