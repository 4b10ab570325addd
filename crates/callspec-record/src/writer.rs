//! Getting one run's record into its session, beside the turn and outside its lease.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use callspec_core::store::{Change, Expect, HISTORY, SessionStore, SessionStoreExt, Write};
use callspec_core::turn::TurnInfo;
use callspec_core::{Error, Outcome, Result};
use callspec_runner::TurnStart;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::content::find_all;
use crate::encoder::Encoder;
use crate::format::{
    CONTENT, FORMAT, HEARTBEAT, RecordedTurn, SpanKind, StoredSpan, TURNS, spans_log,
};
use crate::redact::Redaction;
use crate::tracer::Tracer;

/// How far the record of a running turn is behind.
const INTERVAL: Duration = Duration::from_millis(500);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the last write, while the store fails.
const MAX_ATTEMPTS: u32 = 3;
const LONGEST_PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(10);
const MAX_MESSAGE_CHARS: usize = 200;

pub(crate) struct Writer {
    tracer: Arc<Tracer>,
    info: Arc<TurnInfo>,
    store: Arc<dyn SessionStore>,
    /// `None` until the session exists.
    incarnation: Option<i64>,
    encoder: Encoder,
    turn: RecordedTurn,
    spans: Vec<StoredSpan>,
    unwritten_spans: BTreeSet<usize>,
    has_seen_history: bool,
}

/// How far a [`Writer`] is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// It is creating the session, and the turn waits. Only the turn's lease shows that a session
    /// is new and not deleted, and a turn that fails does not keep that.
    Opening,
    Begun,
    /// All but the effects that have outlived the turn.
    EndIsStored,
}

/// What became of a write that did not fail.
#[derive(PartialEq)]
enum Written {
    Yes,
    /// The session was deleted or moved, and the record goes with it.
    SessionIsGone,
}

impl Writer {
    pub(crate) fn new(
        tracer: Arc<Tracer>,
        start: TurnStart,
        redaction: Redaction,
        retention: Duration,
    ) -> Self {
        let turn = RecordedTurn {
            format: FORMAT,
            id: start.info.id.to_string(),
            first_run: start.first_run.to_string(),
            message: String::new(),
            started_at: SystemTime::now(),
            elapsed: Duration::ZERO,
            outcome: None,
            has_left_nothing: false,
            spending: Vec::new(),
            retention,
        };
        Self {
            tracer,
            info: start.info,
            store: start.store,
            incarnation: start.incarnation,
            encoder: Encoder::new(redaction),
            turn,
            spans: Vec::new(),
            unwritten_spans: BTreeSet::new(),
            has_seen_history: false,
        }
    }

    /// Writes until the turn and its effects have ended, and tells `progress` how far it is.
    pub(crate) async fn run(mut self, progress: &watch::Sender<Progress>) {
        let message = self.encoder.redaction.text(&self.info.message.text());
        self.turn.message = message.chars().take(MAX_MESSAGE_CHARS).collect();
        let mut written_at = Instant::now();
        let mut attempts_left = MAX_ATTEMPTS;
        let mut opening_attempts_left = match self.incarnation {
            Some(_) => 0,
            None => MAX_ATTEMPTS,
        };
        while attempts_left > 0 {
            if opening_attempts_left == 0 {
                progress.send_modify(|progress| *progress = Progress::Begun.max(*progress));
                let _ = timeout(INTERVAL, self.tracer.ended.notified()).await;
            }
            let is_last = match self.encode_news() {
                Ok(is_last) => is_last,
                Err(error) => return tracing::warn!(%error, "a turn cannot be recorded"),
            };
            if self.unwritten_spans.is_empty() && written_at.elapsed() < HEARTBEAT && !is_last {
                continue;
            }
            let written = timeout(WRITE_TIMEOUT, self.write()).await;
            match written.unwrap_or(Err(Error::Timeout(WRITE_TIMEOUT))) {
                Ok(written) if is_last || written == Written::SessionIsGone => return,
                Ok(_) => {
                    written_at = Instant::now();
                    opening_attempts_left = 0;
                    if self.turn.outcome.is_some() {
                        progress.send_replace(Progress::EndIsStored);
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "a turn's record could not be stored");
                    opening_attempts_left = opening_attempts_left.saturating_sub(1);
                    attempts_left -= u32::from(is_last);
                }
            }
        }
    }

    /// Returns whether it is the last news.
    fn encode_news(&mut self) -> Result<bool> {
        let news = self.tracer.take_news();
        self.turn.elapsed = news.elapsed;
        self.turn.spending = news.spending;
        self.turn.outcome = self.redacted(news.turn.outcome);
        for (mut span, additions) in news.spans {
            span.outcome = self.redacted(span.outcome);
            if span.kind == SpanKind::Phase {
                span.name = self.encoder.redaction.text(&span.name);
            }
            let id = span.id;
            match self.spans.get_mut(id) {
                Some(stored) => stored.span = span,
                None => self.spans.push(StoredSpan {
                    span,
                    history: None,
                    details: Default::default(),
                }),
            }
            for details in &additions {
                self.encoder.add(&mut self.spans[id], details)?;
            }
            self.unwritten_spans.insert(id);
        }
        Ok(news.is_last)
    }

    fn redacted(&self, outcome: Option<Outcome>) -> Option<Outcome> {
        match outcome {
            Some(Outcome::Failed(why)) => Some(Outcome::Failed(self.encoder.redaction.text(&why))),
            other => other,
        }
    }

    async fn write(&mut self) -> Result<Written> {
        self.note_what_is_left().await?;
        // A watched turn writes often, so another attempt must not repeat the slow part.
        let mut absent = HashSet::new();
        loop {
            match self.try_write(&mut absent).await {
                Err(Error::Conflict) => {
                    sleep(LONGEST_PAUSE_AFTER_CONFLICT.mul_f64(fastrand::f64())).await
                }
                Err(Error::LeaseLost) => {
                    tracing::warn!("a turn's session was gone before its record could be stored");
                    return Ok(Written::SessionIsGone);
                }
                written => return written,
            }
        }
    }

    /// Looks only once, since a turn that is missing later has been rewound.
    async fn note_what_is_left(&mut self) -> Result<()> {
        let has_committed = matches!(self.turn.outcome, Some(Outcome::Ok | Outcome::Stopped));
        if has_committed && !self.has_seen_history {
            let entry = self.store.find(&self.info.session, HISTORY, &self.turn.id);
            self.turn.has_left_nothing = entry.await?.is_none();
            self.has_seen_history = true;
        }
        Ok(())
    }

    async fn try_write(&mut self, absent: &mut HashSet<String>) -> Result<Written> {
        let owner = self.info.owner.as_deref();
        let session = self.store.session(&self.info.session).await?;
        let version = session.as_ref().map(|session| session.version);
        let is_same = self
            .incarnation
            .is_none_or(|own| version.is_some_and(|it| it.incarnation == own));
        if !is_same || session.is_some_and(|session| session.check_access(owner).is_err()) {
            return Ok(Written::SessionIsGone);
        }
        let write = Write {
            owner: owner.map(str::to_owned),
            lease: version.is_none().then_some(self.info.id),
            expect: Expect::from(version),
            ..Write::new(&*self.info.session, self.changes(absent).await?)
        };
        self.incarnation = Some(self.store.write(&write).await?.incarnation);
        self.unwritten_spans.clear();
        self.encoder.note_written();
        Ok(Written::Yes)
    }

    /// `absent` has the keys of content that the session was found to lack. Storing any twice is harmless.
    async fn changes(&self, absent: &mut HashSet<String>) -> Result<Vec<Change>> {
        let turn = serde_json::to_string(&self.turn)?;
        let mut changes = vec![Change::put(TURNS, &self.turn.id, turn)];
        let mut wanted = Vec::new();
        for id in &self.unwritten_spans {
            let json = serde_json::to_string(&self.spans[*id])?;
            wanted.extend(self.encoder.unwritten_in(&json));
            changes.push(Change::put(spans_log(&self.turn.id), id.to_string(), json));
        }
        // Content that the session has comes with all that it refers to.
        let mut seen = HashSet::new();
        while !wanted.is_empty() {
            wanted.retain(|key| seen.insert(key.clone()));
            let unknown =
                Vec::from_iter(wanted.iter().filter(|key| !absent.contains(*key)).cloned());
            let found = find_all(&*self.store, &self.info.session, &unknown).await?;
            for (key, entry) in unknown.into_iter().zip(found) {
                if entry.is_none() {
                    absent.insert(key);
                }
            }
            wanted.retain(|key| absent.contains(key));
            for key in std::mem::take(&mut wanted) {
                let json = self.encoder.unwritten(&key);
                wanted.extend(self.encoder.unwritten_in(json));
                changes.push(Change::put(CONTENT, key, json));
            }
        }
        Ok(changes)
    }
}
