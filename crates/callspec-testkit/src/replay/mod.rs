//! Playing a recorded turn through today's code.

mod player;
mod render;
mod script;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use callspec_core::store::{Change, HISTORY, SessionStore, TurnRecord, Uuid, Write};
use callspec_core::{Error, Reply, Result};
use callspec_record::{Recording, Redaction};
use callspec_runner::Runner;
use callspec_store_memory::MemoryStore;
use player::{Player, Playing};
use script::Script;
use serde::Serialize;
use serde::de::DeserializeOwned;

type ToolFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Runs a recorded turn again with no provider, as a test. Each request gets the reply that the
/// same request got then, and each tool call its result.
///
/// ```no_run
/// use callspec::prelude::*;
/// use callspec::testkit::Replay;
///
/// async fn refund_is_offered(runner: &Runner) -> Result<()> {
///     let reply = Replay::load("tests/turns/refund.json")?.run(runner).await?;
///     assert!(reply.output.contains("refund"));
///     Ok(())
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Replay {
    script: Arc<Script>,
    is_live: ToolFilter,
    redaction: Redaction,
}

/// How a replay has departed from its recording. It prints as a diff.
#[derive(Clone, PartialEq, Eq)]
pub struct Difference(String);

impl Replay {
    /// For a file that the inspector or [`Recording::save`] has written.
    ///
    /// # Errors
    /// If it cannot be read, or holds no recording.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(&Recording::load(path)?)
    }

    /// For a recording that is at hand.
    ///
    /// # Errors
    /// If part of it is missing.
    pub fn new(recording: &Recording) -> Result<Self> {
        Ok(Self {
            script: Arc::new(Script::of(recording)?),
            is_live: Arc::new(|_| false),
            redaction: Redaction::default(),
        })
    }

    /// Really runs the tools for whose names `is_live` holds. By default only handoffs do, and tools
    /// that are no effect and have called an agent.
    pub fn live_tools(self, is_live: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_live: Arc::new(is_live),
            ..self
        }
    }

    /// Compares requests by what `hook` makes of each text in them. Use it for what may differ, such
    /// as today's date, and give it the recorder's own hook if that has one. What that has redacted
    /// passes it again, so it must leave its own output as it is.
    pub fn redact(self, hook: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self {
            redaction: Redaction::new(hook),
            ..self
        }
    }

    /// Runs the turn with `runner`'s flow or agent and settings, on a memory store of its own. A pause
    /// gets the decisions that were recorded.
    ///
    /// # Errors
    /// Whatever the turn fails with.
    ///
    /// # Panics
    /// With a diff, if it makes a request that was not recorded or leaves one out.
    pub async fn run<T>(&self, runner: &Runner<T>) -> Result<Reply<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        match self.try_run(runner).await {
            Ok(result) => result,
            Err(difference) => panic!("{difference}"),
        }
    }

    /// As [`run`](Replay::run), with the turn's own result inside.
    ///
    /// # Errors
    /// The first difference.
    pub async fn try_run<T>(&self, runner: &Runner<T>) -> Result<Result<Reply<T>>, Difference>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let store = MemoryStore::new();
        let player = Arc::new(Player::new(self.clone(), store.clone()));
        let runner = runner
            .clone()
            .store(store.clone())
            .observer(Playing(player.clone()));
        let result = self.play(&runner, &store).await;
        match player.difference() {
            Some(difference) => Err(difference),
            None => Ok(result),
        }
    }

    async fn play<T>(&self, runner: &Runner<T>, store: &MemoryStore) -> Result<Reply<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let script = &self.script;
        store.write(&self.session_as_it_was()?).await?;
        let mut decisions = script.decisions.clone();
        let mut turn = runner.run(&script.session, script.message.clone());
        loop {
            if let Some(owner) = &script.owner {
                turn = turn.owner(owner);
            }
            if !script.steering.is_empty() {
                turn = turn.watchable();
            }
            let pause = match turn.await {
                Err(Error::Paused(pause)) => pause,
                result => return result,
            };
            let given = Vec::from_iter(
                pause
                    .waiting
                    .iter()
                    .filter_map(|it| script::take_decision(&mut decisions, it)),
            );
            if given.is_empty() {
                return Err(Error::Paused(pause));
            }
            turn = runner.resume(&script.session, given);
        }
    }

    fn session_as_it_was(&self) -> Result<Write> {
        let start = &self.script.start;
        let history = start.history.clone().unwrap_or_default();
        let mut earlier = TurnRecord::new(start.active_agent.clone(), history);
        earlier.size = start.size;
        let changes = vec![Change::put(
            HISTORY,
            Uuid::new_v4().to_string(),
            earlier.encode()?,
        )];
        Ok(Write {
            owner: self.script.owner.clone(),
            metadata: start
                .metadata
                .as_ref()
                .map(serde_json::to_string)
                .transpose()?,
            ..Write::new(&self.script.session, changes)
        })
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replay").field(&self.script.session).finish()
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// As `Display`, since this is what `unwrap` prints.
impl fmt::Debug for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Difference {}
