//! Telling wakers apart without keeping them.

use std::task::Waker;

/// The address of a waker's data. Clones of a waker share it, even where
/// [`Waker::will_wake`] denies that they are the same.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct WakerId(usize);

impl WakerId {
    pub(crate) fn of(waker: &Waker) -> Self {
        Self(waker.data().addr())
    }
}
