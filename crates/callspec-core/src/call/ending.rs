//! The end of a call: reporting it, and offering a turn what a call that is cut short has.
//!
//! Usually a call ends when its [`Run`] is dropped. But a step in one of its layers, hooks,
//! guardrails or tools borrows from the call, and [goes on](WindDownWatch) after the
//! turn's end. So the call [hosts](Run::host) such code, and can end while that is still polled.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use super::run::Run;
use crate::scope::{Frame, WindDownWatch};
use crate::turn_context::{Notice, PartialAnswer};
use crate::{BoxFuture, EventKind, Item, Outcome};

impl Run {
    /// Runs `code` that may have steps in it. If the turn ends meanwhile, so does the call, and this
    /// never returns.
    pub(super) fn host<F: Future>(&self, code: Pin<&mut F>) -> impl Future<Output = F::Output> {
        let mut unfinished = Some(code);
        poll_fn(move |cx| {
            let Some(code) = &mut unfinished else {
                return Poll::Pending;
            };
            // First, so that the calls inside end before this one does.
            let polled = code.as_mut().poll(cx);
            if !self.is_winding_down() {
                return polled;
            }
            if polled.is_ready() {
                unfinished = None;
            }
            self.end(self.frame().outcome_of_drop());
            Poll::Pending
        })
    }

    fn is_winding_down(&self) -> bool {
        let turn = self.frame().turn.as_ref();
        turn.is_some_and(|turn| turn.is_winding_down())
    }

    /// Only the first time counts.
    pub(super) fn end(&self, outcome: Outcome) {
        if self.has_ended.swap(true, Relaxed) {
            return;
        }
        if outcome != Outcome::Ok {
            self.frame().notify(Notice::CallLost);
        }
        let is_cut_short = matches!(outcome, Outcome::Stopped | Outcome::Paused);
        if is_cut_short && self.destination.keeps_answers() {
            self.offer_partial_answer(outcome == Outcome::Paused);
        }
        self.frame().report(|| EventKind::CallEnded {
            outcome,
            elapsed: self
                .started
                .map(|started| started.elapsed())
                .unwrap_or_default(),
        });
    }

    /// Offers a stopped or paused turn the finished tools, and the text that was shown since.
    fn offer_partial_answer(&self, is_paused: bool) {
        // The turn keeps its own message, not the call's prompt.
        let mut items = self.items.clone();
        items.drop_oldest(1);

        let text = self.deltas.take_kept_text();
        let has_text = !text.trim().is_empty();
        match &self.round {
            // Its reply has the text too.
            Some(round) if is_paused || round.has_results() => items.append(&round.to_items()),
            _ if has_text => items.push(Item::assistant(text)),
            _ => {}
        }
        self.frame().notify(Notice::CutShort(PartialAnswer {
            phase: self.frame().phase.as_ref().map(|phase| phase.id),
            agent: self.agent.name.clone(),
            items,
            has_text,
            is_whole: false,
        }));
    }
}

/// Runs `work` that must not outlive the turn of `frame`, even if a step beside it does. Unless it
/// `is_needed` then, it is dropped and this never returns.
pub(super) async fn until_turn_ends<T>(
    frame: &Frame,
    is_needed: impl Fn() -> bool,
    mut work: BoxFuture<'_, T>,
) -> T {
    let mut wind_down = WindDownWatch::default();
    let finished = poll_fn(move |cx| {
        if wind_down.poll(frame, cx) && !is_needed() {
            return Poll::Ready(None);
        }
        work.as_mut().poll(cx).map(Some)
    });
    let output = finished.await;
    match output {
        Some(output) => output,
        None => pending().await,
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if *self.has_ended.get_mut() {
            return;
        }
        if std::thread::panicking() {
            self.end(Outcome::Panicked);
        } else {
            self.end(self.frame().outcome_of_drop());
        }
    }
}
