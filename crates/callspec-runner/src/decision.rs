//! How a pause is reported, and how it is answered.

use callspec_core::error::StoreError;
use callspec_core::store::{Change, SessionStore, SessionStoreExt, Uuid};
use callspec_core::{DecisionKind, DecisionRecord, Error, Need, Pause, Pending, Reply, Result};
use callspec_util::json::read_versioned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The log of the decisions that a session's turns have acted on.
const DECISIONS: &str = "decisions";
const FORMAT: u32 = 1;

/// How far a turn got. See [`Turn::or_pause`](crate::Turn::or_pause).
///
/// ```
/// # use callspec::prelude::*;
/// # use callspec::testkit::{ScriptedEngine, Step};
/// # let engine = ScriptedEngine::new([Step::text("Done.")]);
/// # let agent = move |name| agent(name).engine(engine.clone());
/// # let runner = Runner::agent(&agent("Clerk").build()?);
/// # callspec::block_on(async move {
/// match runner.run("chat-7", "Refund order 7.").or_pause().await? {
///     Progress::Done(reply) => println!("{}", reply.output),
///     Progress::Paused(pause) => println!("It waits: {}", pause.waiting[0].need),
/// }
/// # Ok(()) })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
pub enum Progress<T = String> {
    /// It is committed.
    Done(Reply<T>),
    /// It waits for a person.
    Paused(Pause),
}

impl<T> Progress<T> {
    /// Sorts the result of a turn, such as that of
    /// [`Events::finish`](callspec_core::Events::finish).
    ///
    /// # Errors
    /// Any but [`Error::Paused`].
    pub fn of(result: Result<Reply<T>>) -> Result<Self> {
        match result {
            Err(Error::Paused(pause)) => Ok(Self::Paused(*pause)),
            result => result.map(Self::Done),
        }
    }
}

/// A person's word on one [`Pending`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Decision {
    pub(crate) id: String,
    pub(crate) choice: Choice,
    by: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Choice {
    Approve,
    /// With these arguments, as JSON text.
    ApproveWith(String),
    Reject(String),
    Answer(Value),
}

impl Decision {
    /// Lets the tool or step run, once.
    pub fn approve(id: impl AsRef<str>) -> Self {
        Self::new(id.as_ref(), Choice::Approve)
    }

    /// Lets the tool run once, with these arguments in place of the model's. Tool guardrails check
    /// them, and the history shows them.
    ///
    /// ```
    /// # use callspec::prelude::*;
    /// # let id = "a1";
    /// let less = Decision::approve_with(id, json!({ "order": 7, "euros": 50 })).by("sam");
    /// ```
    pub fn approve_with(id: impl AsRef<str>, arguments: impl Into<Value>) -> Self {
        Self::new(
            id.as_ref(),
            Choice::ApproveWith(arguments.into().to_string()),
        )
    }

    /// Refuses. For a tool the model is told the reason; a question or step fails with
    /// [`Error::Declined`].
    pub fn reject(id: impl AsRef<str>, reason: impl Into<String>) -> Self {
        Self::new(id.as_ref(), Choice::Reject(reason.into()))
    }

    /// Answers a question, or gives the result of something that was interrupted.
    pub fn answer(id: impl AsRef<str>, answer: impl Into<Value>) -> Self {
        Self::new(id.as_ref(), Choice::Answer(answer.into()))
    }

    /// Says who decided, for the session's [record](crate::Runner::decisions). It need not be the
    /// session's owner, and nothing checks it.
    pub fn by(mut self, person: impl Into<String>) -> Self {
        self.by = Some(person.into());
        self
    }

    /// The id of the [`Pending`] that it is for.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What it [answers](Decision::answer), if it is an answer.
    pub fn given_answer(&self) -> Option<&Value> {
        match &self.choice {
            Choice::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    pub(crate) fn to_record(&self, asked: Pending) -> DecisionRecord {
        let kind = match &self.choice {
            Choice::Approve => DecisionKind::Approved,
            Choice::ApproveWith(arguments) => DecisionKind::ApprovedWith(arguments.clone()),
            Choice::Reject(reason) => DecisionKind::Rejected(reason.clone()),
            Choice::Answer(_) => DecisionKind::Answered,
        };
        DecisionRecord::new(asked, kind, self.by.clone())
    }

    fn new(id: &str, choice: Choice) -> Self {
        Self {
            id: id.trim().to_ascii_lowercase(),
            choice,
            by: None,
        }
    }

    /// Checks it ahead of a [`resume`](crate::Runner::resume), as far as that can be done without
    /// running the turn.
    ///
    /// # Errors
    /// [`Error::BadDecision`] if it is for none of `waiting`, or is of the wrong kind.
    pub fn check(&self, waiting: &[Pending]) -> Result<()> {
        let need = waiting
            .iter()
            .find(|pending| pending.id == self.id)
            .map(|pending| &pending.need);
        let mistake = match (need, &self.choice) {
            (None, _) => "the turn does not wait for it, or it is already decided",
            (Some(Need::Approval { .. }), Choice::Answer(_)) => {
                "a tool call is approved or rejected, not answered"
            }
            (Some(Need::Question { .. }), Choice::Approve) => {
                "a question is answered or rejected, not approved"
            }
            (Some(Need::Approval { .. }), Choice::ApproveWith(arguments))
                if !arguments.starts_with('{') =>
            {
                "the arguments must be a JSON object"
            }
            (Some(Need::Question { .. } | Need::Interrupted { .. }), Choice::ApproveWith(_)) => {
                "only an approval can change arguments"
            }
            (_, choice) if !choice.can_be_read_back() => "the answer is nested too deeply",
            _ => return Ok(()),
        };
        Err(Error::BadDecision(format!(
            "the decision on {:?} is refused: {mistake}",
            self.id
        )))
    }
}

impl Choice {
    /// JSON parsers limit nesting, and an entry that cannot be read would leave its turn stuck.
    fn can_be_read_back(&self) -> bool {
        const LEVELS_AROUND_IT_IN_THE_JOURNAL: usize = 3;
        let mut stored = serde_json::json!(self);
        for _ in 0..LEVELS_AROUND_IT_IN_THE_JOURNAL {
            stored = Value::Array(vec![stored]);
        }
        serde_json::from_str::<Value>(&stored.to_string()).is_ok()
    }
}

#[derive(Serialize, Deserialize)]
struct StoredDecision<T> {
    format: u32,
    decision: T,
}

/// The write that keeps a decision. After a failure, another `run` may decide the same thing again.
pub(crate) fn put(decision: &DecisionRecord, run: Uuid) -> Change {
    let key = format!("{} {run}", decision.pending.id);
    // Nothing in it lacks a JSON form.
    let json = serde_json::to_string(&StoredDecision {
        format: FORMAT,
        decision,
    })
    .unwrap_or_default();
    Change::put(DECISIONS, key, json)
}

pub(crate) async fn load_all(
    store: &dyn SessionStore,
    session: &str,
) -> Result<Vec<DecisionRecord>> {
    let mut decisions = Vec::new();
    for entry in store.read_all(session, DECISIONS).await? {
        let stored = read_versioned(
            &entry.data,
            FORMAT,
            |it: &StoredDecision<DecisionRecord>| it.format,
        )
        .map_err(|why| StoreError::permanent(format!("a decision cannot be read: {why}")))?;
        decisions.push(stored.decision);
    }
    Ok(decisions)
}
