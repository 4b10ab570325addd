//! All that is shown of one turn, and of one of its spans. It is read from the store each time.

use std::sync::Arc;

use callspec_core::store::{HISTORY, Select, Session, SessionStore, SessionStoreExt, TurnRecord};
use callspec_core::{Effect, History, Outcome, Result, Role};
use callspec_record::{RecordedTurn, Records, SpanKind};
use callspec_runner::{Lookup, Runner};
use serde_json::{Value, json};

use crate::row::{CommittedTurn, Row, epoch_millis, millis};

pub(crate) struct Reader {
    store: Arc<dyn SessionStore>,
    session: Session,
}

/// A runner that is only asked about sessions.
pub(crate) fn idle_runner(store: Arc<dyn SessionStore>) -> Runner {
    Runner::storeless_flow(async |message| Ok(message)).store(store)
}

impl Reader {
    pub(crate) async fn open(store: Arc<dyn SessionStore>, session: &str) -> Result<Option<Self>> {
        Ok(store
            .session(session)
            .await?
            .map(|session| Self { store, session }))
    }

    pub(crate) fn records(&self) -> Records<'_> {
        Records::new(&*self.store, &self.session.id)
    }

    pub(crate) async fn turn(&self, id: &str) -> Result<Option<Value>> {
        let session = &self.session;
        let recorded = self.records().turn(id).await?;
        let entry = self.store.find(&session.id, HISTORY, id).await?;
        let committed = entry.clone().map(CommittedTurn::of);
        let row = match (&recorded, &committed) {
            (Some(turn), _) => Row::Recorded {
                turn,
                is_in_history: entry.is_some(),
            },
            (None, Some(turn)) => Row::Unrecorded {
                turn,
                latest: session.updated_at,
            },
            (None, None) => return Ok(None),
        };
        let mut view = json!({ "turn": row.view(&session.id, session.owner.as_deref()) });
        if let Some(entry) = &entry {
            view["committed"] = json!(
                TurnRecord::decode(&entry.data)
                    .ok()
                    .map(|record| record.items)
            );
            view["is_summarised"] = (entry.position <= self.summarised_turns().await?).into();
        }
        if let Some(turn) = &recorded {
            self.add_record(&mut view, turn).await?;
        }
        Ok(Some(view))
    }

    async fn add_record(&self, view: &mut Value, turn: &RecordedTurn) -> Result<()> {
        let records = self.records();
        let spans = records.spans(turn).await?;
        let runner = idle_runner(self.store.clone());
        let id = &self.session.id;
        view["spending"] = json!(turn.spending);
        view["spans"] = spans.iter().map(|span| json!({ "span": span, "start_ms": millis(span.start), "end_ms": span.end.map(millis) })).collect();

        // Most turns have one run, and then the others need not be read.
        let mut runs = Vec::new();
        if turn.first_run != turn.id || turn.outcome != Some(Outcome::Ok) {
            runs = records.turns().await?;
        }
        let last_paused = runs
            .iter()
            .rfind(|run| run.outcome == Some(Outcome::Paused));
        if last_paused.is_some_and(|run| run.id == turn.id) {
            let pause = self.as_owner(runner.paused(id)).await?;
            view["waiting"] = json!(pause.map(|pause| pause.waiting));
        }
        runs.retain(|run| run.first_run == turn.first_run);
        if !runs.is_empty() {
            view["runs"] = runs.iter().map(|run| &*run.id).collect();
        }

        // A step has no span, so only the session's own record has every effect.
        let mut effects = self.as_owner(runner.effects_as_shown(id)).await?;
        effects.retain(|effect| is_of_run(effect, turn, &runs));
        let with_time = |it: &Effect| json!({ "effect": it, "time": epoch_millis(it.started_at) });
        view["effects"] = effects.iter().map(with_time).collect();
        Ok(())
    }

    /// How many of the session's first turns its model is no longer sent word for word.
    async fn summarised_turns(&self) -> Result<u32> {
        let newest = Select::Before {
            position: u32::MAX,
            limit: 1,
        };
        let newest = self
            .store
            .read(&self.session.id, HISTORY, &newest)
            .await?
            .pop();
        let record = newest.and_then(|entry| TurnRecord::decode(&entry.data).ok());
        Ok(record
            .and_then(|record| record.context)
            .map_or(0, |start| start.after))
    }

    fn as_owner<T>(&self, lookup: Lookup<T>) -> Lookup<T> {
        match &self.session.owner {
            Some(owner) => lookup.owner(owner),
            None => lookup,
        }
    }

    pub(crate) async fn span(&self, turn: &str, id: usize) -> Result<Option<Value>> {
        let records = self.records();
        let Some(turn) = records.turn(turn).await? else {
            return Ok(None);
        };
        let Some(details) = records.details(&turn, id).await? else {
            return Ok(None);
        };
        let mut known_items = 0;
        if let (Some(_), Some(history)) = (&details.request, &details.history) {
            known_items = shared_start(&self.history_before(&turn, id).await?, history);
        }
        Ok(Some(
            json!({ "id": id, "details": details, "history": details.history, "known_items": known_items }),
        ))
    }

    /// That of the same call's request before this one, or else the session's when the turn started.
    async fn history_before(&self, turn: &RecordedTurn, request: usize) -> Result<History> {
        let spans = self.records().spans(turn).await?;
        let call = spans.get(request).and_then(|span| span.parent);
        let earlier = spans
            .iter()
            .take(request)
            .rfind(|span| span.kind == SpanKind::Request && span.parent == call);
        let details = self
            .records()
            .details(turn, earlier.map_or(0, |span| span.id))
            .await?;
        Ok(details
            .and_then(|details| details.history)
            .unwrap_or_default())
    }
}

/// Whether `run` has started `effect`. `runs` are all those of its turn, if it has several.
fn is_of_run(effect: &Effect, run: &RecordedTurn, runs: &[RecordedTurn]) -> bool {
    let newest_by_then = runs.iter().rfind(|it| it.started_at <= effect.started_at);
    effect
        .turn
        .is_some_and(|turn| turn.to_string() == run.first_run)
        && newest_by_then
            .or(runs.first())
            .is_none_or(|it| it.id == run.id)
}

/// A note is sent as text, so it cannot be compared.
fn shared_start(earlier: &History, later: &History) -> usize {
    let pairs = earlier.iter().zip(later.iter());
    pairs
        .take_while(|(old, new)| old == new || old.role == Role::Note)
        .count()
}
