//! Which turn a run belongs to: a new one, one that is unfinished, or one that is already
//! committed.

use callspec_core::error::StoreError;
use callspec_core::store::{HISTORY, SessionStoreExt, TurnRecord, check_id};
use callspec_core::{Error, History, Metadata, Reply, Result};
use serde_json::value::RawValue;

use super::TurnSpec;
use crate::decision::Decision;
use crate::journal::{self, EarlierRuns, Fate, JournalHeader, Receipt, StoredJournal};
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
    /// The session's unfinished one.
    Resume(Vec<Decision>),
}

/// How that turn stands.
pub(super) enum Standing {
    Anonymous,
    Unfinished(Box<JournalHeader>, EarlierRuns),
    Committed(Box<Reply<Box<RawValue>>>),
}

/// Finds how the turn stands, and readies its journal. An unfinished turn's message and metadata
/// replace those of `spec`.
pub(super) async fn find_standing(spec: &mut TurnSpec, session: &OpenSession) -> Result<Standing> {
    match std::mem::take(&mut spec.intent) {
        Intent::Anonymous => {
            discard_journal(session).await?;
            Ok(Standing::Anonymous)
        }
        Intent::Named(id) => find_named(id, spec, session).await,
        Intent::Resume(decisions) => match load_current_journal(session).await? {
            Some(journal) => resume(journal, decisions, spec, session).await,
            None => Err(Error::NotResumable("the session has no unfinished turn")),
        },
    }
}

async fn find_named(id: String, spec: &mut TurnSpec, session: &OpenSession) -> Result<Standing> {
    check_id("id of the turn", &id)?;
    let receipt = Receipt::load(&*session.lease().store, &spec.session, &id);
    let Some(receipt) = with_store_timeout(receipt).await? else {
        return begin(id, spec, session).await;
    };
    if !receipt.is_for(&spec.message) {
        return Err(Error::Input(format!(
            "the turn {id:?} was begun with another message"
        )));
    }
    match receipt.fate {
        Fate::Stopped => Err(Error::Stopped),
        Fate::Committed {
            output,
            agent,
            transfers,
            usage,
            unseen_attachments,
            turn,
        } => {
            let mut reply = Reply::new(output);
            reply.agent = agent;
            reply.transfers = transfers;
            reply.usage = usage;
            reply.unseen_attachments = unseen_attachments;
            reply.items = committed_items(session, &turn).await?;
            Ok(Standing::Committed(Box::new(reply)))
        }
        Fate::Unfinished => match load_current_journal(session).await? {
            Some(journal) if journal.header.id == id => {
                resume(journal, Vec::new(), spec, session).await
            }
            _ => Err(Error::NotResumable(
                "a later turn has overtaken it, or its journal has expired",
            )),
        },
    }
}

/// Starts the journal of a new turn, in place of any that the session has.
async fn begin(id: String, spec: &TurnSpec, session: &OpenSession) -> Result<Standing> {
    let nonce = session.lease().terms.token;
    let mut header = JournalHeader::new(
        id,
        nonce,
        spec.message.clone(),
        spec.metadata.clone(),
        session.window.newest_key(),
    );
    let mut changes = Vec::new();
    let mut metadata = Metadata::new();
    journal::discard(&mut changes, &mut metadata);
    header.save(session.journal_ttl(), &mut changes, &mut metadata)?;
    session.lease().write(changes, &metadata).await?;
    let earlier = EarlierRuns::none(nonce);
    Ok(Standing::Unfinished(Box::new(header), earlier))
}

async fn resume(
    journal: StoredJournal,
    decisions: Vec<Decision>,
    spec: &mut TurnSpec,
    session: &OpenSession,
) -> Result<Standing> {
    let StoredJournal {
        mut header,
        entries,
    } = journal;
    if header.has_expired() {
        discard_journal(session).await?;
        return Err(Error::NotResumable("its journal has expired"));
    }
    let mut undecided = header.waiting.clone();
    for decision in &decisions {
        decision.check(&undecided)?;
        undecided.retain(|pending| pending.id != decision.id);
    }
    spec.message = header.message.clone();
    header.metadata.append(&mut spec.metadata);
    spec.metadata = header.metadata.clone();

    let mut changes = Vec::new();
    let mut metadata = Metadata::new();
    header.save(session.journal_ttl(), &mut changes, &mut metadata)?;
    session.lease().write(changes, &metadata).await?;
    let earlier = EarlierRuns {
        nonce: header.nonce,
        entries,
        decisions,
        unsorted_questions: header.unsorted_questions.clone(),
    };
    Ok(Standing::Unfinished(Box::new(header), earlier))
}

/// The session's journal, unless the history has moved on since it was begun.
async fn load_current_journal(session: &OpenSession) -> Result<Option<StoredJournal>> {
    let lease = session.lease();
    let journal =
        with_store_timeout(StoredJournal::load(&*lease.store, &lease.terms.session)).await?;
    Ok(journal.filter(|journal| journal.header.after.as_deref() == session.window.newest_key()))
}

/// What the turn with this key added to the history. Nothing, if it has since been cut off.
async fn committed_items(session: &OpenSession, key: &str) -> Result<History> {
    let lease = session.lease();
    let entry = with_store_timeout(lease.store.find(&lease.terms.session, HISTORY, key)).await?;
    let Some(entry) = entry else {
        return Ok(History::new());
    };
    let record = TurnRecord::decode(&entry.data).map_err(StoreError::permanent)?;
    Ok(record.items)
}

async fn discard_journal(session: &OpenSession) -> Result<()> {
    let mut changes = Vec::new();
    let mut metadata = Metadata::new();
    journal::discard(&mut changes, &mut metadata);
    session.lease().write(changes, &metadata).await
}
