//! Which turn a run belongs to: a new one, one that is unfinished, or one that is already
//! committed.

use callspec_core::store::check_id;
use callspec_core::{Error, Reply, Result};
use serde_json::value::RawValue;

use super::TurnSpec;
use crate::decision::Decision;
use crate::journal::{Fate, Receipt, StoredJournal, discard};
use crate::lease::SessionLease;
use crate::lookup::current_pause;
use crate::session::OpenSession;
use crate::wait::with_store_timeout;

/// Which turn the caller means.
#[derive(Default)]
pub(crate) enum Intent {
    /// A new one, with no id.
    #[default]
    Anonymous,
    /// The one with this id, new or not.
    Named(String),
    /// The session's unfinished one if it has the same message, or else a new one.
    Retry,
    /// The session's unfinished one.
    Resume(Vec<Decision>),
}

/// How that turn stands.
pub(super) enum Standing {
    New {
        id: Option<String>,
        /// The journal of another turn, which is unfinished.
        unfinished: Option<Box<StoredJournal>>,
    },
    /// With the decisions that are new.
    Unfinished(Box<StoredJournal>, Vec<Decision>),
    Committed(Box<Reply<Box<RawValue>>>),
}

/// Refuses a message that would end a pause.
pub(super) async fn refuse_if_paused(spec: &TurnSpec, lease: &SessionLease) -> Result<()> {
    let Some(pause) = with_store_timeout(current_pause(&*lease.store, &spec.session)).await? else {
        return Ok(());
    };
    let is_new = match &spec.intent {
        Intent::Anonymous => true,
        Intent::Retry => pause.message != spec.message,
        Intent::Named(id) => load_receipt(lease, id)
            .await?
            .is_none_or(|it| matches!(it.fate, Fate::Harmless)),
        Intent::Resume(_) => false,
    };
    if is_new {
        Err(Error::SessionPaused)
    } else {
        Ok(())
    }
}

pub(super) async fn find_standing(
    spec: &mut TurnSpec,
    session: &OpenSession,
    has_journal: bool,
) -> Result<Standing> {
    let unfinished = if has_journal {
        load_current_journal(session).await?
    } else {
        None
    };
    match (std::mem::take(&mut spec.intent), unfinished) {
        (Intent::Named(id), unfinished) => find_named(id, spec, session, unfinished).await,
        (Intent::Retry, Some(journal)) if is_worth_retrying(&journal, spec) => {
            resume(journal, Vec::new())
        }
        (Intent::Anonymous | Intent::Retry, unfinished) => Ok(Standing::New {
            id: None,
            unfinished,
        }),
        (Intent::Resume(decisions), Some(journal)) => resume(journal, decisions),
        (Intent::Resume(_), None) => Err(Error::NotResumable("the session has no unfinished turn")),
    }
}

fn is_worth_retrying(journal: &StoredJournal, spec: &TurnSpec) -> bool {
    let header = &journal.header;
    header.message == spec.message && !header.has_expired() && !header.is_stuck
}

async fn find_named(
    id: String,
    spec: &TurnSpec,
    session: &OpenSession,
    unfinished: Option<Box<StoredJournal>>,
) -> Result<Standing> {
    check_id("id of the turn", &id)?;
    let Some(receipt) = load_receipt(session.lease(), &id).await? else {
        if spec.options.only_resumes {
            return Err(Error::NotResumable("it is no longer part of its session"));
        }
        return Ok(Standing::New {
            id: Some(id),
            unfinished,
        });
    };
    receipt.check_message(&id, &spec.message)?;
    let lease = session.lease();
    let reply = receipt.reply(&*lease.store, &lease.terms.session);
    if let Some((reply, _)) = with_store_timeout(reply).await? {
        return Ok(Standing::Committed(Box::new(reply)));
    }
    match (receipt.fate, unfinished) {
        (Fate::Stopped, _) => Err(Error::Stopped),
        (_, Some(journal)) if journal.header.id == id && !journal.header.has_expired() => {
            resume(journal, Vec::new())
        }
        (Fate::Harmless, unfinished) => Ok(Standing::New {
            id: Some(id),
            unfinished,
        }),
        _ => Err(Error::NotResumable(
            "a later turn has overtaken it, or its journal has expired",
        )),
    }
}

fn resume(journal: Box<StoredJournal>, mut decisions: Vec<Decision>) -> Result<Standing> {
    if journal.header.has_expired() {
        return Err(Error::NotResumable("its journal has expired"));
    }
    // The run that was given these has failed, and they are sent again to carry on.
    decisions.retain(|decision| journal.decided.get(&decision.id) != Some(&decision.choice));

    let mut undecided = journal.undecided();
    for decision in &decisions {
        decision.check(&undecided)?;
        undecided.retain(|pending| pending.id != decision.id);
    }
    Ok(Standing::Unfinished(journal, decisions))
}

async fn load_receipt(lease: &SessionLease, id: &str) -> Result<Option<Receipt>> {
    with_store_timeout(Receipt::load(&*lease.store, &lease.terms.session, id)).await
}

/// The session's journal. One that a rewind has left behind is removed.
async fn load_current_journal(session: &OpenSession) -> Result<Option<Box<StoredJournal>>> {
    let lease = session.lease();
    let journal =
        with_store_timeout(StoredJournal::load(&*lease.store, &lease.terms.session)).await?;
    let journal =
        journal.filter(|journal| journal.header.after.as_deref() == session.window.newest_key());
    if journal.is_none() {
        let (mut changes, mut metadata) = Default::default();
        discard(&mut changes, &mut metadata);
        lease.write(changes, &metadata).await?;
    }
    Ok(journal.map(Box::new))
}
