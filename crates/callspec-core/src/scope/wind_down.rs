//! Noticing that a turn has ended while its flow is still polled.
//!
//! The end of a turn drops its flow. A step that is running borrows from the flow, so the flow has
//! to live until that step is done. Calls and phases must end at once all the same.

use std::task::Context;

use super::Frame;
use crate::turn_context::Notice;
use crate::waker_id::WakerId;

#[derive(Default)]
pub(crate) struct WindDownWatch {
    /// The waker that the turn has.
    registered: Option<WakerId>,
}

impl WindDownWatch {
    /// Whether the work must end. If not, it is woken when it must.
    pub(crate) fn poll(&mut self, frame: &Frame, cx: &Context<'_>) -> bool {
        let Some(turn) = &frame.turn else {
            return false;
        };
        let waker = Some(WakerId::of(cx.waker()));
        if self.registered != waker {
            self.registered = waker;
            turn.notify(Notice::WakeAtEnd(cx.waker().clone()));
        }
        turn.is_winding_down()
    }
}
