//! What the test suites share.
#![allow(dead_code, reason = "each suite uses a part")]

pub(crate) mod database;
pub(crate) mod mock;
pub(crate) mod tampered;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec::prelude::*;
use callspec::testkit::{ScriptedEngine, Step, transcript};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const NOTHING: [&str; 0] = [];

pub(crate) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// An agent that gives these replies in order, and its engine.
pub(crate) fn scripted(steps: impl IntoIterator<Item = Step>) -> (Agent, ScriptedEngine) {
    let engine = ScriptedEngine::new(steps);
    (
        agent("Scripted").engine(engine.clone()).build().unwrap(),
        engine,
    )
}

/// An agent that answers `re <prompt>` after 10 ms. It fails on `fail` and hangs on `hang`.
pub(crate) fn echo() -> (Agent, ScriptedEngine) {
    let engine = ScriptedEngine::from_fn(|sent| match sent.prompt().as_str() {
        "fail" => Step::fail("overloaded").after(millis(5)),
        "hang" => Step::text("so far").then_hang(),
        prompt => Step::text(format!("re {prompt}")).after(millis(10)),
    });
    (
        agent("Echo").engine(engine.clone()).build().unwrap(),
        engine,
    )
}

/// A runner for a flow that is given its own clone of `state`.
pub(crate) fn flow<S, T, F>(
    state: &S,
    flow: impl Fn(S, String) -> F + Send + Sync + 'static,
) -> Runner<T>
where
    S: Clone + Send + Sync + 'static,
    F: IntoFuture<Output = Result<T>, IntoFuture: Send + 'static>,
{
    Runner::flow_with(state.clone(), flow)
}

/// The transcript of the session `s`.
pub(crate) async fn stored<T>(runner: &Runner<T>) -> Vec<String> {
    stored_in(runner, "s").await
}

/// The transcript of a session, whoever owns it.
pub(crate) async fn stored_in<T>(runner: &Runner<T>, id: &str) -> Vec<String> {
    let owner = runner
        .session_store()
        .unwrap()
        .session(id)
        .await
        .unwrap()
        .and_then(|session| session.owner);
    transcript(
        &owner
            .into_iter()
            .fold(runner.history(id), callspec::Lookup::owner)
            .await
            .unwrap(),
    )
}

pub(crate) fn last_sent(engine: &ScriptedEngine) -> Vec<String> {
    engine.sent().last().unwrap().transcript()
}

/// Values collected from anywhere.
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn push(&self, value: T) {
        self.0.lock().unwrap().push(value);
    }

    pub(crate) fn pop(&self) -> T {
        self.0.lock().unwrap().pop().unwrap()
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Log<Event> {
    pub(crate) fn handler(&self) -> impl Fn(&Event) + Send + Sync + 'static {
        let log = self.clone();
        move |event| log.push(event.clone())
    }

    /// Each event's type, with its outcome if it has one.
    pub(crate) fn kinds(&self) -> Vec<String> {
        let kind = |event: &Event| {
            let json = json!(event);
            let failed = json["outcome"].get("failed").map(|_| "failed");
            let words = [json["type"].as_str(), json["outcome"].as_str().or(failed)];
            Vec::from_iter(words.into_iter().flatten()).join(" ")
        };
        self.all().iter().map(kind).collect()
    }

    pub(crate) fn text(&self) -> String {
        let text = |event: Event| {
            if let EventKind::TextDelta { text, .. } = event.kind {
                text
            } else {
                String::new()
            }
        };
        self.all().into_iter().map(text).collect()
    }
}

/// Asserts that `result` is an error whose message has `words` in it, and gives the error.
#[track_caller]
pub(crate) fn refusal<T: std::fmt::Debug>(result: Result<T>, words: &str) -> Error {
    let error = result.expect_err(words);
    assert!(
        error.to_string().contains(words),
        "{words:?} is not in: {error}"
    );
    error
}

/// Waits up to ten seconds for `condition`.
pub(crate) async fn eventually(condition: impl Fn() -> bool) {
    for _ in 0..2000 {
        if condition() {
            return;
        }
        tokio::time::sleep(millis(5)).await;
    }
    panic!("the condition never came true");
}

/// Runs the calling test again in a process whose environment is only `variables`, and says whether
/// this is that one.
pub(crate) fn in_environment<V: AsRef<std::ffi::OsStr> + ?Sized>(variables: &[(&str, &V)]) -> bool {
    const MARK: &str = "CALLSPEC_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]);
    let output = child
        .env_clear()
        .env(MARK, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains(" 1 passed"),
        "{}: {printed}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    false
}

/// Runs the calling test again in a process with 1 GiB of memory and three minutes, and says whether
/// this is that one.
pub(crate) fn under_caps() -> bool {
    use rustix::process::{Resource, Rlimit, setrlimit};

    if !in_environment::<str>(&[]) {
        return false;
    }
    let bytes = Some(1 << 30);
    setrlimit(
        Resource::Data,
        Rlimit {
            current: bytes,
            maximum: bytes,
        },
    )
    .unwrap();
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_mins(3));
        println!("the test has run out of time");
        std::process::exit(1);
    });
    true
}
