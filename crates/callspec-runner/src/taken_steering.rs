//! The steering messages that a turn's calls have taken.
//!
//! A call that fails takes its conversation with it. The message is then handed on to the next call
//! that would not see it otherwise, such as a fallback.

use std::sync::Arc;

use callspec_core::Item;
use callspec_core::turn::Steering;

use crate::journal::Position;

#[derive(Default)]
pub(crate) struct TakenSteering(Vec<Taken>);

struct Taken {
    steering: Steering,
    /// The call that has taken it last.
    call: Arc<Position>,
    is_lost: bool,
    /// Whether it is among the turn's items, where a call in a later phase sees it.
    is_in_turn: bool,
}

impl TakenSteering {
    /// Notes that `call` has the message. Returns whether it is new to the turn's items.
    pub(crate) fn add(
        &mut self,
        steering: &Steering,
        call: &Arc<Position>,
        is_in_turn: bool,
    ) -> bool {
        let Some(known) = self.0.iter_mut().find(|it| it.steering.id == steering.id) else {
            self.0.push(Taken {
                steering: steering.clone(),
                call: call.clone(),
                is_lost: false,
                is_in_turn,
            });
            return is_in_turn;
        };
        let is_new = is_in_turn && !known.is_in_turn;
        known.call = call.clone();
        known.is_lost = false;
        known.is_in_turn |= is_in_turn;
        is_new
    }

    pub(crate) fn note_lost_call(&mut self, call: &Arc<Position>) {
        for taken in &mut self.0 {
            taken.is_lost |= Arc::ptr_eq(&taken.call, call);
        }
    }

    /// The messages of lost calls that `call` does not see.
    pub(crate) fn hand_on(&mut self, call: &Position) -> Vec<Steering> {
        let mut handed_on = Vec::new();
        for taken in &mut self.0 {
            if taken.is_lost && (!taken.is_in_turn || taken.call.shares_phase_with(call)) {
                taken.is_lost = false;
                handed_on.push(Steering {
                    is_handed_on: true,
                    ..taken.steering.clone()
                });
            }
        }
        handed_on
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Item> {
        self.0.iter().map(|taken| &taken.steering.message)
    }

    /// Those that are among the turn's items.
    pub(crate) fn in_turn(&self) -> impl Iterator<Item = &Item> {
        let wanted = self.0.iter().filter(|taken| taken.is_in_turn);
        wanted.map(|taken| &taken.steering.message)
    }

    /// Those that only a call has.
    pub(crate) fn only_in_calls(&self) -> impl Iterator<Item = &Item> {
        let wanted = self.0.iter().filter(|taken| !taken.is_in_turn);
        wanted.map(|taken| &taken.steering.message)
    }
}
