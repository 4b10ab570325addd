//! Noticing that a replay waits for an entry to which the flow will never come.
//!
//! A branch that sleeps may still come to it. Whatever a future waits for holds a clone of its
//! waker, so the flow is polled with a waker whose clones can be counted. If the journal holds them
//! all, nothing else can happen, and the turn says so at once. Where that cannot be told, as with a
//! spawned task, it waits for as long as the entry took the first time, and some more.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use callspec_core::Error;
use callspec_util::lock;
use futures_util::task::AtomicWaker;
use tokio::time::{Sleep, sleep_until};

use super::{Journal, State, remove_entry};

pub(crate) struct StallWatch<'a> {
    journal: &'a Journal,
    relay: Arc<Relay>,
    timer: Option<Pin<Box<Sleep>>>,
}

/// Passes a wake-up on to the turn's task.
#[derive(Default)]
struct Relay {
    task: AtomicWaker,
    is_woken: AtomicBool,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

impl<'a> StallWatch<'a> {
    /// `None` if the journal has nothing to replay.
    pub(crate) fn new(journal: &'a Journal) -> Option<Self> {
        (!journal.recorded.is_empty()).then(|| Self {
            journal,
            relay: Arc::default(),
            timer: None,
        })
    }

    pub(crate) fn poll<F: Future>(
        &mut self,
        flow: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        self.relay.task.register(cx.waker());
        self.relay.is_woken.store(false, SeqCst);
        let polled = flow.poll(&mut Context::from_waker(&Waker::from(self.relay.clone())));
        if polled.is_pending() {
            self.check(cx);
        }
        polled
    }

    fn check(&mut self, cx: &mut Context<'_>) {
        let journal = self.journal;
        let has_tasks = !journal.signals.tasks.is_empty();
        let mut state = lock(&journal.state);
        let Some(deadline) = state.replay.deadline() else {
            return;
        };
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        timer.as_mut().reset(deadline);
        let is_overdue = timer.as_mut().poll(cx).is_ready();
        if !is_overdue && (has_tasks || self.can_be_woken(&state)) {
            return;
        }
        match state.replay.unblock(&journal.forgotten) {
            Ok(dropped) => {
                state.other_changes.extend(dropped.map(remove_entry));
                cx.waker().wake_by_ref();
            }
            Err(place) => {
                drop(state);
                journal.halt(Error::Diverged(format!(
                    "{place} is reached without something that came before it"
                )));
            }
        }
    }

    fn can_be_woken(&self, state: &State) -> bool {
        // Read first, since a clone that has gone by then has set the flag by then.
        let clones = Arc::strong_count(&self.relay) - 1;
        if self.relay.is_woken.load(SeqCst) {
            return true;
        }
        let address = Arc::as_ptr(&self.relay).cast::<()>();
        let in_journal = state.replay.wakers().chain(&state.wake_at_end);
        clones > in_journal.filter(|waker| waker.data() == address).count()
    }
}
