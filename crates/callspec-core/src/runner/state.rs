//! A running turn's writes, held in memory until the commit.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use callspec_util::lock;
use serde_json::Value;
use uuid::Uuid;

use super::control::Control;
use super::record;
use super::tenure::Tenure;
use crate::call::Exchange;
use crate::journal::Journal;
use crate::spawn::Tasks;
use crate::{Error, History, Id, Item, Metadata, Outcome, Result, Transfer};

pub(crate) struct TurnState {
    pub(crate) id: Uuid,
    pub(crate) session: Arc<str>,
    pub(crate) owner: Option<Arc<str>>,
    pub(crate) message: Item,
    pub(crate) tasks: Tasks,
    pub(crate) journal: Option<Arc<Journal>>,
    /// The turn that this one was started from.
    pub(super) outer: Option<Arc<TurnState>>,
    pub(super) control: Arc<Control>,
    pub(super) tenure: Option<Arc<Tenure>>,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) handoffs: AtomicUsize,
    /// Once the work has ended: the outcome of the calls and phases that this cuts short.
    pub(crate) closed: OnceLock<Outcome>,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The session's window when the turn began.
    pub(super) past: History,
    pub(super) stored_metadata: Metadata,
    pub(super) metadata_changes: Metadata,
    pub(super) items: History,
    pub(super) agent: Option<Arc<str>>,
    pub(super) transfers: Vec<Transfer>,
    pub(super) message_recorded: bool,
    pub(super) vetting: Vetting,
    pub(super) salvaged: Vec<Salvage>,
}

/// How far the turn's message has got with input guardrails.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Vetting {
    #[default]
    Unguarded,
    Due,
    Passed,
}

/// What an answering call or a persisted phase had when the turn was stopped.
pub(crate) struct Salvage {
    pub(crate) phase: Option<Id>,
    /// A whole earlier answer, which the text of a later call in its phase supersedes.
    pub(crate) finished: bool,
    pub(crate) has_text: bool,
    pub(crate) items: History,
    pub(crate) agent: Arc<str>,
}

impl TurnState {
    pub(crate) fn history(&self) -> History {
        let ledger = lock(&self.ledger);
        let mut history = ledger.past.clone();
        history.append(&ledger.items);
        history
    }

    pub(crate) fn metadata(&self) -> Metadata {
        let ledger = lock(&self.ledger);
        let mut metadata = ledger.stored_metadata.clone();
        record::apply(&mut metadata, &ledger.metadata_changes);
        metadata
    }

    pub(crate) fn set_metadata(&self, key: String, value: Value) -> Result<()> {
        self.change(|ledger| drop(ledger.metadata_changes.insert(key, value)))
    }

    pub(crate) fn is_message(&self, prompt: &Item) -> bool {
        prompt.text() == self.message.text()
    }

    /// Takes the items of a call that is in no phase.
    pub(crate) fn write(&self, exchange: &Exchange) -> Result<()> {
        self.change(|ledger| {
            ledger.message_recorded |= exchange
                .items
                .iter()
                .next()
                .is_some_and(|prompt| self.is_message(prompt));
            ledger.items.append(&exchange.items);
            ledger.credit(exchange);
        })
    }

    /// Takes the last answer of a persisted phase.
    pub(crate) fn persist(&self, exchange: &Exchange, verbatim: bool) -> Result<()> {
        self.change(|ledger| {
            match exchange.items.iter().next().filter(|_| verbatim) {
                Some(prompt) => {
                    ledger.message_recorded |= self.is_message(prompt);
                    ledger.items.push(prompt.clone());
                }
                None => ledger.record_message(&self.message),
            }
            ledger.items.push(exchange.answer());
            ledger.credit(exchange);
        })
    }

    fn change(&self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let mut ledger = lock(&self.ledger);
        self.check_open()?;
        change(&mut ledger);
        Ok(())
    }

    pub(crate) fn salvage(&self, salvage: Salvage) {
        lock(&self.ledger).salvaged.push(salvage);
    }

    pub(crate) fn note_vetting(&self, reached: Vetting) {
        let vetting = &mut lock(&self.ledger).vetting;
        *vetting = reached.max(*vetting);
    }

    /// Counts a handoff, and says how many came before it.
    pub(crate) fn count_handoff(&self) -> usize {
        self.handoffs.fetch_add(1, SeqCst)
    }

    /// Ends the turn's work: nothing more is written, and its tasks are aborted.
    pub(super) fn close(&self, outcome: Outcome) {
        self.closed.get_or_init(|| outcome);
        self.tasks.abort();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    fn check_open(&self) -> Result<()> {
        match self.closed.get() {
            Some(Outcome::Stopped) => Err(Error::Stopped),
            Some(_) => Err(Error::Config(
                "the turn that this work belongs to has ended".into(),
            )),
            None => Ok(()),
        }
    }

    /// Asked before every model step and tool, so that a turn that cannot commit spends nothing more.
    pub(crate) async fn check_alive(&self) -> Result<()> {
        if let Some(tenure) = self.tenure.as_ref().filter(|tenure| tenure.is_doubtful()) {
            Box::pin(tenure.renew()).await?;
        }
        if self.control.is_lost() {
            Err(Error::LeaseLost)
        } else {
            self.check_open()
        }
    }

    /// Whether this turn, or one that it was started from, is on `session` of this store.
    pub(super) fn holds(&self, session: &str, same_store: impl Fn(&Tenure) -> bool) -> bool {
        std::iter::successors(Some(self), |turn| turn.outer.as_deref()).any(|turn| {
            *turn.session == *session
                && !turn.is_closed()
                && turn.tenure.as_deref().is_some_and(&same_store)
        })
    }
}

impl Ledger {
    fn credit(&mut self, exchange: &Exchange) {
        self.agent = Some(exchange.agent.clone());
        self.transfers.extend_from_slice(&exchange.transfers);
    }

    fn record_message(&mut self, message: &Item) {
        if !std::mem::replace(&mut self.message_recorded, true) {
            self.items.push(message.clone());
        }
    }

    /// Adds what a stopped turn keeps.
    pub(super) fn keep_salvaged(&mut self, message: &Item) {
        // Stopping must not be a way to get a message past the guardrails and into the history.
        if self.vetting == Vetting::Due
            && self.salvaged.iter().all(|salvage| salvage.items.is_empty())
        {
            return;
        }
        self.record_message(message);
        let mut salvaged = std::mem::take(&mut self.salvaged);
        salvaged.sort_by_key(|salvage| !salvage.finished);
        for salvage in &salvaged {
            let supersedes =
                |later: &Salvage| !later.finished && later.has_text && later.phase == salvage.phase;
            if !(salvage.finished && salvaged.iter().any(supersedes)) {
                self.items.append(&salvage.items);
                self.agent = Some(salvage.agent.clone());
            }
        }
    }
}
