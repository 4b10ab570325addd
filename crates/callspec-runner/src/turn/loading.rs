//! From a leased session to what the flow sees of it, and the journal that the run writes.

use std::sync::Arc;

use callspec_core::store::TurnRecord;
use callspec_core::turn::{Checkpoints, TurnInfo};
use callspec_core::{Metadata, Reply, Result};
use serde_json::Value;
use serde_json::value::RawValue;

use super::TurnSpec;
use super::resume::{Intent, Standing, find_standing};
use crate::companion::Companions;
use crate::context::SessionView;
use crate::effects::{AwaitedMessages, EffectLog, EffectRecord, NEWEST_EFFECT};
use crate::journal::{
    Fate, HAS_JOURNAL, Journal, JournalHeader, JournalSetup, Start, StoredJournal, Takeover,
};
use crate::metadata::{self, GRACE_MILLIS};
use crate::session::{HAS_DRAFT, OpenSession};
use crate::wait::with_store_timeout;

#[expect(
    clippy::large_enum_variant,
    reason = "the large one is the usual one, and short-lived"
)]
pub(super) enum Loaded {
    Ready {
        info: Arc<TurnInfo>,
        view: SessionView,
        journal: Arc<Journal>,
    },
    Committed(Box<Reply<Box<RawValue>>>),
}

/// The runner's own fields of the metadata, which no flow sees.
struct Marks {
    has_journal: bool,
    newest_effect: Option<u64>,
    has_grace: bool,
    has_draft: bool,
}

/// An unfinished turn's message and metadata replace those of `spec`.
pub(super) async fn load<T: 'static>(
    spec: &mut TurnSpec,
    session: &mut OpenSession,
    companions: &Companions<T>,
) -> Result<Loaded> {
    session.load_window().await?;
    let lease = session.lease().clone();
    let mut view = SessionView {
        stored_metadata: metadata::decode(lease.known.lock().await.metadata())?,
        ..SessionView::default()
    };
    let marks = Marks::take(&mut view.stored_metadata);
    let mut awaited = AwaitedMessages::take_from(&mut view.stored_metadata);

    let standing = match spec.intent {
        Intent::Anonymous if !marks.has_journal => Standing::New {
            id: None,
            unfinished: None,
        },
        _ => Box::pin(find_standing(spec, session, marks.has_journal)).await?,
    };
    let nonce = match &standing {
        Standing::Unfinished(journal, _) => journal.header.nonce,
        _ => lease.terms.token,
    };
    let turns = session.window.turn_count();
    let repeated = match standing {
        Standing::New { .. } => awaited.remove(&spec.message),
        _ => None,
    };
    let mut effects = if marks.has_grace || marks.has_open_effects(turns) || repeated.is_some() {
        Box::pin(load_effects(session, nonce, &marks, awaited, repeated)).await?
    } else {
        EffectLog::new(nonce, turns, Vec::new(), awaited)
    };

    let mut entries = Vec::new();
    let mut decisions = Vec::new();
    let mut checkpoints = Vec::new();
    let writes_now;
    let start = match standing {
        Standing::Committed(reply) => return Ok(Loaded::Committed(reply)),
        Standing::Unfinished(journal, new_decisions) => {
            let mut header = journal.header;
            spec.message = header.message.clone();
            header.metadata.append(&mut spec.metadata);
            spec.metadata = header.metadata.clone();
            header.is_stuck = false;
            entries = journal.entries;
            checkpoints = journal.checkpoints;
            decisions = new_decisions;
            writes_now = true;
            Start::Resumed(Box::new(header))
        }
        Standing::New { id, unfinished } => {
            // A turn that has paused or acted stands until this one has something to keep.
            writes_now = id.is_some() && unfinished.as_ref().is_none_or(|it| it.header.is_harmless);
            let takeover = unfinished
                .map(|earlier| take_over(&earlier, session, &mut view, &mut effects, companions))
                .transpose()?;
            let metadata = spec.metadata.clone();
            let after = session.window.newest_key();
            match id {
                None => Start::Anonymous {
                    metadata,
                    after: after.map(Arc::from),
                    takeover,
                },
                Some(id) => {
                    let header =
                        JournalHeader::new(id, nonce, spec.message.clone(), metadata, after);
                    if !writes_now {
                        let receipt = header.receipt(Fate::Harmless)?;
                        Box::pin(lease.write(Vec::from_iter(receipt), &Metadata::new())).await?;
                    }
                    Start::Named(Box::new(header), takeover)
                }
            }
        }
    };

    view.stored_history = session.window.history.clone();
    view.note = effects.note();
    if let Some(note) = &view.note {
        view.stored_history.push(note.clone());
        // It becomes part of the shared start, which the journal does not hash.
        view.stored_history.drop_oldest(0);
    }
    let info = spec.take_info(lease.terms.token);
    info.checkpoints.extend(checkpoints);
    info.checkpoints.set_measurement(session.window.measurement);
    if session.options().window.is_some() {
        info.checkpoints.prefer_forgetting();
    }
    let journal = Journal::new(JournalSetup {
        lease,
        signals: spec.signals.clone(),
        info: info.clone(),
        start,
        entries,
        decisions,
        effects,
        ttl: session.options().journal_ttl,
        effect_grace: session.options().effect_grace,
    });
    if marks.has_draft {
        Box::pin(session.take_draft(&info.checkpoints)).await?;
    }
    if writes_now {
        Box::pin(journal.flush()).await?;
    }
    Ok(Loaded::Ready {
        info,
        view,
        journal,
    })
}

impl Marks {
    fn take(metadata: &mut Metadata) -> Self {
        Self {
            has_journal: metadata.remove(HAS_JOURNAL).is_some(),
            newest_effect: metadata
                .remove(NEWEST_EFFECT)
                .and_then(|count| count.as_u64()),
            has_grace: metadata.remove(GRACE_MILLIS).is_some(),
            has_draft: metadata.remove(HAS_DRAFT).is_some(),
        }
    }

    fn has_open_effects(&self, turns: u32) -> bool {
        self.newest_effect
            .is_some_and(|after_turn| after_turn >= turns.into())
    }
}

/// Reads the open effects, and the steps of the message with the `repeated` digest. It also tidies up
/// after a rewind or a process that died.
async fn load_effects(
    session: &OpenSession,
    nonce: uuid::Uuid,
    marks: &Marks,
    awaited: AwaitedMessages,
    repeated: Option<String>,
) -> Result<EffectLog> {
    let lease = session.lease();
    let turns = session.window.turn_count();
    let store = &*lease.store;
    let id = &lease.terms.session;
    let open = with_store_timeout(EffectRecord::load_open(store, id, turns)).await?;
    let mut effects = EffectLog::new(nonce, turns, open, awaited);
    if let Some(message) = repeated {
        let ttl = session.options().journal_ttl;
        let steps = EffectRecord::load_set_aside(store, id, &message, ttl);
        effects.reopen(with_store_timeout(steps).await?);
    }

    let mut changes = Vec::new();
    let mut metadata = Metadata::new();
    effects.drain(&mut changes, &mut metadata);
    if marks.has_grace {
        metadata.insert(GRACE_MILLIS.into(), Value::Null);
    }
    lease.write(changes, &metadata).await?;
    Ok(effects)
}

/// Readies what is to become of an `earlier` turn. If that is paused, it ends as a stop would end
/// it, and the new turn sees its work from the start.
fn take_over<T: 'static>(
    earlier: &StoredJournal,
    session: &mut OpenSession,
    view: &mut SessionView,
    effects: &mut EffectLog,
    companions: &Companions<T>,
) -> Result<Box<Takeover>> {
    let Some(mut work) = earlier.paused_work() else {
        return Ok(Box::default());
    };
    effects.carry_over_all_but(earlier.header.nonce, &work.items);
    effects.correct_waiting_calls(earlier.header.nonce, &mut work.items);
    metadata::apply(&mut view.stored_metadata, &work.metadata);

    let agent = work.agent.or_else(|| session.window.agent.clone());
    let mut record = TurnRecord::new(agent, work.items);
    record.details = work.details;
    let checkpoints = Checkpoints::default();
    checkpoints.extend(earlier.checkpoints.iter().cloned());
    let turn = session.new_turn(earlier.header.nonce, record, &checkpoints);
    let changes = turn.changes()?;
    session.preview(turn);
    Ok(Box::new(Takeover {
        changes,
        metadata: work.metadata,
        end_pause: Some(companions.on_pause_ended()),
    }))
}
