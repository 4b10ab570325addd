//! The recorder's settings, and the tasks that it keeps going.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_core::store::Uuid;
use callspec_core::turn::TurnSetup;
use callspec_core::{BoxFuture, Event};
use callspec_runner::{Observer, TurnStart};
use callspec_util::lock;
use tokio::sync::watch;

use crate::redact::Redaction;
use crate::retention::Sweepers;
use crate::tracer::Tracer;
use crate::writer::{Progress, Writer};

const DEFAULT_RETENTION: Duration = Duration::from_hours(30 * 24);

/// Records every turn of a runner in the runner's own store. Give it to
/// [`Runner::observer`](callspec_runner::Runner::observer).
///
/// ```
/// use std::time::Duration;
/// use callspec::prelude::*;
///
/// fn recorded(runner: Runner) -> Runner {
///     let recorder = Recorder::new()
///         .retention(Duration::from_hours(48))
///         .redact(|text| text.replace(|c: char| c.is_ascii_digit(), "#"));
///     runner.observer(recorder)
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Recorder {
    retention: Duration,
    redaction: Redaction,
    writing: Arc<Mutex<HashMap<Uuid, Writing>>>,
    sweepers: Arc<Sweepers>,
}

/// A run whose record is not all stored yet.
struct Writing {
    tracer: Arc<Tracer>,
    /// Its sender goes when that is over.
    progress: watch::Receiver<Progress>,
}

/// Takes a run off the list, however its task ends.
struct Unlist {
    writing: Arc<Mutex<HashMap<Uuid, Writing>>>,
    run: Uuid,
    progress: watch::Sender<Progress>,
}

/// Gives the tracer a turn's events, and lives as long as the turn could send one.
struct Listener(Arc<Tracer>);

impl Recorder {
    /// One that keeps everything but secrets, for 30 days.
    pub fn new() -> Self {
        Self {
            retention: DEFAULT_RETENTION,
            redaction: Redaction::default(),
            writing: Arc::default(),
            sweepers: Arc::default(),
        }
    }

    /// How long a record is kept after its turn has ended.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Stores what `hook` returns in place of each text: instructions, messages, tools' arguments
    /// and results, errors and metadata. It runs beside the turn, and if it panics the turn is not
    /// recorded.
    pub fn redact(self, hook: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self {
            redaction: Redaction::new(hook),
            ..self
        }
    }
}

impl Observer for Recorder {
    fn begin<'a>(&'a self, turn: TurnStart, setup: &mut TurnSetup) -> BoxFuture<'a, ()> {
        self.sweepers.keep_sweeping(&turn.store, self.retention);
        let tracer = Arc::new(Tracer::new(&turn));
        let listener = Listener(tracer.clone());
        setup.add_handler(move |event| listener.note(event));
        setup.add_innermost_layer(tracer.clone());

        let run = turn.info.id;
        let (sender, mut progress) = watch::channel(Progress::Opening);
        let writing = Writing {
            tracer: tracer.clone(),
            progress: progress.clone(),
        };
        lock(&self.writing).insert(run, writing);
        let unlist = Unlist {
            writing: self.writing.clone(),
            run,
            progress: sender,
        };
        let is_new_session = turn.incarnation.is_none();
        let writer = Writer::new(tracer, turn, self.redaction.clone(), self.retention);
        tokio::spawn(async move { writer.run(&unlist.progress).await });
        Box::pin(async move {
            if is_new_session {
                let _ = progress.wait_for(|it| *it >= Progress::Begun).await;
            }
        })
    }

    fn flush(&self, turn: Option<Uuid>) -> BoxFuture<'_, ()> {
        let writing = lock(&self.writing);
        let awaited = match turn {
            Some(run) => Vec::from_iter(writing.get(&run)),
            None => Vec::from_iter(writing.values().filter(|it| it.tracer.has_ended())),
        };
        let awaited = Vec::from_iter(awaited.into_iter().map(|it| it.progress.clone()));
        // A turn does not wait for the effects that it leaves behind.
        let is_enough =
            move |progress: &Progress| turn.is_some() && *progress == Progress::EndIsStored;
        Box::pin(async move {
            for mut progress in awaited {
                let _ = progress.wait_for(is_enough).await;
            }
        })
    }
}

impl Listener {
    fn note(&self, event: &Event) {
        self.0.note(event);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Drop for Unlist {
    fn drop(&mut self) {
        lock(&self.writing).remove(&self.run);
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder")
            .field("retention", &self.retention)
            .finish_non_exhaustive()
    }
}
