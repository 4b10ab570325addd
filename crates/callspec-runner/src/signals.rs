//! Signals to a running turn from outside its future.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use callspec_core::turn::UsageMeter;
use callspec_core::{Error, Outcome, Result, Usage};
use callspec_util::lock;
use futures_util::task::AtomicWaker;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::queue::{CallerGuard, Stoppable};
use crate::tasks::Tasks;

/// Stops a turn from elsewhere, and reads its usage. Get it from
/// [`Turn::handle`](crate::Turn::handle).
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Sing").then_hang()]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let runner = Runner::agent(&agent("Clerk").build()?);
/// # callspec::block_on(async move {
/// let turn = runner.run("chat-7", "Write an epic.").stream();
/// let handle = turn.handle();
/// let turn = turn.on_event(move |event| {
///     if matches!(event.kind, EventKind::TextDelta { .. }) {
///         handle.stop();
///     }
/// });
/// assert!(matches!(turn.await, Err(Error::Stopped)));
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct TurnHandle(pub(crate) Arc<Signals>);

impl TurnHandle {
    /// A person's "that's enough": cancels the work and commits their message, the finished tools
    /// of the call that was answering and the text already shown. The turn, which must still
    /// be awaited or read, ends with [`Error::Stopped`]. Once the commit has begun this does
    /// nothing.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// What the turn has used so far. After a failure, what it had used.
    pub fn usage(&self) -> Usage {
        self.0
            .meter
            .get()
            .map(UsageMeter::usage)
            .unwrap_or_default()
    }
}

/// What a turn shares with its handle, its journal and the renewer of its lease.
#[derive(Debug, Default)]
pub(crate) struct Signals {
    /// Why the journal has ended the turn.
    halt_reason: Mutex<Option<Error>>,
    is_stopped: AtomicBool,
    pub(crate) fails_at_shutdown: AtomicBool,
    /// Tells the turn's own timeout from that of a turn which it has run.
    pub(crate) has_timed_out: AtomicBool,
    is_lease_lost: AtomicBool,
    /// Wake-ups from the renewer since the turn was last polled.
    unanswered_pings: AtomicU32,
    waker: AtomicWaker,
    /// Set once the work has ended: the outcome of the calls and phases that this cuts short.
    ended: OnceLock<Outcome>,
    pub(crate) tasks: Arc<Tasks>,
    /// Ends a wait in line.
    pub(crate) no_longer_wanted: Notify,
    pub(crate) caller: Mutex<Option<CallerGuard>>,
    line: Mutex<Line>,
    pub(crate) meter: OnceLock<UsageMeter>,
}

/// Whether a turn waits for a busy session.
#[derive(Debug, Default, Clone, Copy)]
enum Line {
    #[default]
    NotJoined,
    Waiting,
    LeftAt(Instant),
}

impl Stoppable for Signals {
    fn shut_down(&self) {
        if self.fails_at_shutdown.load(SeqCst) {
            self.halt(Error::ShuttingDown);
        } else {
            self.stop();
        }
    }
}

impl Signals {
    fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.waker.wake();
        self.no_longer_wanted.notify_one();
    }
    /// Ready when the turn has to end, with the reason.
    pub(crate) fn poll_interrupt(&self, cx: &mut Context<'_>) -> Poll<Error> {
        self.answer_pings(cx);
        if self.is_lease_lost() {
            Poll::Ready(Error::LeaseLost)
        } else if self.is_stopped.load(SeqCst) {
            Poll::Ready(Error::Stopped)
        } else {
            lock(&self.halt_reason)
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        }
    }

    /// Shows the renewer that the turn is still looked after, and has this task hear its next ping.
    pub(crate) fn answer_pings(&self, cx: &Context<'_>) {
        self.waker.register(cx.waker());
        self.unanswered_pings.store(0, SeqCst);
    }

    pub(crate) fn set_in_line(&self, is_waiting: bool) {
        *lock(&self.line) = if is_waiting {
            Line::Waiting
        } else {
            Line::LeftAt(Instant::now())
        };
    }

    /// The last moment at which the turn was waiting for a busy session.
    pub(crate) fn last_in_line(&self) -> Option<Instant> {
        match *lock(&self.line) {
            Line::NotJoined => None,
            Line::Waiting => Some(Instant::now()),
            Line::LeftAt(moment) => Some(moment),
        }
    }

    pub(crate) fn wake(&self) {
        self.waker.wake();
    }

    /// Ends the turn in a way that its flow cannot catch. The first reason counts.
    pub(crate) fn halt(&self, reason: Error) {
        lock(&self.halt_reason).get_or_insert(reason);
        self.waker.wake();
    }

    /// Fails if the flow has diverged in the very poll in which it ended.
    pub(crate) fn check_not_diverged(&self) -> Result<()> {
        let mut reason = lock(&self.halt_reason);
        let divergence = reason.take_if(|it| matches!(it, Error::Diverged(_)));
        divergence.map_or(Ok(()), Err)
    }

    pub(crate) fn is_lease_lost(&self) -> bool {
        self.is_lease_lost.load(SeqCst)
    }

    pub(crate) fn lose_lease(&self) {
        self.is_lease_lost.store(true, SeqCst);
        self.waker.wake();
    }

    /// Wakes the turn, and returns how many earlier wake-ups in a row did not lead to a poll.
    pub(crate) fn ping(&self) -> u32 {
        let unanswered = self.unanswered_pings.fetch_add(1, SeqCst);
        self.waker.wake();
        unanswered
    }

    /// Nobody waits for this turn any more, so the next one may queue behind what is left of it.
    pub(crate) fn caller_left(&self) {
        let caller = lock(&self.caller).take();
        drop(caller);
        self.no_longer_wanted.notify_one();
    }

    /// Ends the turn's work: nothing more is written, and its tasks are aborted.
    pub(crate) fn end_work(&self, outcome: Outcome) {
        self.ended.get_or_init(|| outcome);
        self.tasks.abort();
    }

    pub(crate) fn ended(&self) -> Option<&Outcome> {
        self.ended.get()
    }

    pub(crate) fn check_not_ended(&self) -> Result<()> {
        match self.ended() {
            None => Ok(()),
            Some(Outcome::Stopped) => Err(Error::Stopped),
            Some(_) => Err(Error::Config(
                "the turn that this work belongs to has ended".into(),
            )),
        }
    }
}
