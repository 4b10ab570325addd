//! Turns that run without their caller. Two runners on one store stand for two processes.

#[path = "../common/mod.rs"]
mod common;
mod postgres;
mod replays;
mod shutdown;
mod steering;
mod stopping;
mod watching;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step};
use callspec::{Watch, Watched};
use common::*;
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep};

/// Take a second.
#[tool]
async fn work() -> &'static str {
    sleep(SECOND).await;
    "worked"
}

fn words(count: usize) -> String {
    String::from_iter((0..count).map(|number| format!("w{number} ")))
}

/// An agent that says as many words as its prompt asks for, 10 ms apart.
fn talker() -> Agent {
    let engine = ScriptedEngine::from_fn(|sent| {
        Step::text(words(sent.prompt().parse().unwrap_or(1))).paced(millis(10))
    });
    agent("Talker").engine(engine).build().unwrap()
}

/// The runner of a turn, and that of another process.
fn two<T>(runner: Runner<T>) -> [Runner<T>; 2] {
    let store = MemoryStore::new();
    [runner.clone().store(store.clone()), runner.store(store)]
}

/// All that a watcher gets.
#[derive(Debug, Default, PartialEq)]
struct Seen(Vec<Watched>);

impl Seen {
    async fn of(watch: Watch) -> Result<Self> {
        watch.try_collect().await.map(Self)
    }

    fn events(&self) -> Log<Event> {
        let events = Log::new();
        for watched in &self.0 {
            if let Watched::Event { event, .. } = watched {
                events.push(event.clone());
            }
        }
        events
    }

    fn cursors(&self) -> Vec<u64> {
        let cursor = |watched: &Watched| match watched {
            Watched::Event { cursor, .. } | Watched::Gap { cursor, .. } => Some(*cursor),
            _ => None,
        };
        self.0.iter().filter_map(cursor).collect()
    }

    fn last_cursor(&self) -> u64 {
        self.cursors().pop().unwrap_or_default()
    }

    fn count(&self, kind: &str) -> usize {
        self.events()
            .kinds()
            .iter()
            .filter(|it| *it == kind)
            .count()
    }

    fn end(&self) -> String {
        self.events().kinds().pop().unwrap_or_default()
    }
}
