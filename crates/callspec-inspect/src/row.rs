//! One turn as the list shows it, whether it was recorded or only committed.

use std::time::{Duration, SystemTime};

use callspec_core::store::{Entry, TurnRecord};
use callspec_core::{Item, Outcome, Role, Usage};
use callspec_record::RecordedTurn;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE_CHARS: usize = 200;
const UNKNOWN: &str = "not recorded";

/// What has become of a run of a turn.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Running,
    Committed,
    /// It was committed, and has been taken out of the history.
    Rewound,
    Stopped,
    Paused,
    Failed,
    /// Its caller went away.
    Cancelled,
    /// Its process died.
    Lost,
}

/// What the history itself says of a turn.
#[derive(Clone)]
pub(crate) struct CommittedTurn {
    pub(crate) id: String,
    message: String,
    /// These three are unknown for a turn that was imported, or stored by 0.1.
    time: Option<SystemTime>,
    agent: Option<std::sync::Arc<str>>,
    usage: Option<Usage>,
}

#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Recorded {
        turn: &'a RecordedTurn,
        is_in_history: bool,
    },
    /// With the time of its session's last write.
    Unrecorded {
        turn: &'a CommittedTurn,
        latest: SystemTime,
    },
}

/// The JSON of a row.
#[derive(Serialize)]
pub(crate) struct RowView<'a> {
    id: &'a str,
    session: &'a str,
    owner: Option<&'a str>,
    message: &'a str,
    outcome: Fate,
    error: Option<&'a str>,
    time: u64,
    /// If not, `time` is only the latest that it can be.
    is_time_known: bool,
    elapsed_ms: Option<f64>,
    usage: Option<Usage>,
    is_recorded: bool,
}

impl CommittedTurn {
    pub(crate) fn of(entry: Entry) -> Self {
        let (message, details) = match TurnRecord::decode(&entry.data) {
            Ok(record) => {
                let message = record.items.iter().find(|item| item.role == Role::User);
                let text = message.map(Item::text).unwrap_or_default();
                (
                    text.chars().take(MAX_MESSAGE_CHARS).collect(),
                    record.details,
                )
            }
            Err(why) => (format!("This turn cannot be read: {why}"), None),
        };
        Self {
            id: entry.key,
            message,
            time: details.as_ref().map(|it| it.time),
            usage: details.as_ref().map(|it| it.usage),
            agent: details.and_then(|it| it.answered_by),
        }
    }
}

impl<'a> Row<'a> {
    pub(crate) fn fate(self) -> Fate {
        let Self::Recorded {
            turn,
            is_in_history,
        } = self
        else {
            return Fate::Committed;
        };
        match turn.outcome {
            None if is_in_history => Fate::Committed,
            None if turn.is_lost() => Fate::Lost,
            None => Fate::Running,
            Some(Outcome::Ok | Outcome::Stopped) if !is_in_history && !turn.has_left_nothing => {
                Fate::Rewound
            }
            Some(Outcome::Ok) => Fate::Committed,
            Some(Outcome::Stopped) => Fate::Stopped,
            Some(Outcome::Paused) => Fate::Paused,
            // A commit goes on when its caller goes or gives up.
            Some(_) if is_in_history => Fate::Committed,
            Some(Outcome::Cancelled) => Fate::Cancelled,
            Some(_) => Fate::Failed,
        }
    }

    /// In milliseconds since 1970.
    pub(crate) fn time(self) -> u64 {
        epoch_millis(match self {
            Self::Recorded { turn, .. } => turn.started_at,
            Self::Unrecorded { turn, latest } => turn.time.unwrap_or(latest),
        })
    }

    /// The model, the agent and the usage of each part of what it has used.
    pub(crate) fn spending(self) -> impl Iterator<Item = (&'a str, &'a str, Usage)> {
        let (recorded, whole) = match self {
            Self::Recorded { turn, .. } => (&turn.spending[..], None),
            Self::Unrecorded { turn, .. } => {
                let agent = turn.agent.as_deref().unwrap_or(UNKNOWN);
                (&[][..], turn.usage.map(|usage| (UNKNOWN, agent, usage)))
            }
        };
        recorded
            .iter()
            .map(|it| (&*it.model, &*it.agent, it.usage))
            .chain(whole)
    }

    /// The dollars of the parts that have a price.
    pub(crate) fn known_cost(self) -> f64 {
        self.spending()
            .filter_map(|(_, _, usage)| usage.cost())
            .sum()
    }

    pub(crate) fn view(self, session: &'a str, owner: Option<&'a str>) -> RowView<'a> {
        let (id, message, recorded, usage) = match self {
            Self::Recorded { turn, .. } => {
                (&turn.id, &turn.message, Some(turn), Some(turn.usage()))
            }
            Self::Unrecorded { turn, .. } => (&turn.id, &turn.message, None, turn.usage),
        };
        let error = match recorded.and_then(|turn| turn.outcome.as_ref()) {
            Some(Outcome::Failed(why)) => Some(&**why),
            Some(Outcome::Panicked) => Some("it panicked"),
            _ => None,
        };
        let elapsed = recorded.map(|turn| match self.fate() {
            Fate::Running => turn
                .elapsed
                .max(turn.started_at.elapsed().unwrap_or_default()),
            _ => turn.elapsed,
        });
        RowView {
            id,
            session,
            owner,
            message,
            outcome: self.fate(),
            error,
            time: self.time(),
            is_time_known: !matches!(self, Self::Unrecorded { turn, .. } if turn.time.is_none()),
            elapsed_ms: elapsed.map(millis),
            usage,
            is_recorded: recorded.is_some(),
        }
    }
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub(crate) fn epoch_millis(time: SystemTime) -> u64 {
    millis(
        time.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default(),
    ) as u64
}
