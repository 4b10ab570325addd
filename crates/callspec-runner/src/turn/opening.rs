//! From a turn's description to a session that is leased, loaded and ready for the flow.

use std::sync::Arc;
use std::time::Duration;

use callspec_core::store::check_id;
use callspec_core::turn::TurnInfo;
use callspec_core::{Error, Item, Metadata, Reply, Result, Role};
use serde_json::value::RawValue;
use tokio::time::Instant;
use uuid::Uuid;

use super::TurnSpec;
use super::loading::{Loaded, load};
use super::resume::{Intent, refuse_if_paused};
use crate::companion::Companions;
use crate::context::{SessionView, TurnState};
use crate::detached::{Publication, PublisherSetup, was_published};
use crate::journal::Journal;
use crate::runner::needs_store;
use crate::session::{LeaseRequest, OpenSession, Sessions};
use crate::wait::with_store_timeout;
use crate::{Decision, TurnHandle, TurnStart, metadata};

const DEFAULT_UNWATCHED_TIMEOUT: Duration = Duration::from_hours(1);

pub(super) enum Opened {
    Ready(Box<Opening>),
    /// The turn has run before.
    Committed(Box<Reply<Box<RawValue>>>),
}

pub(super) struct Opening {
    pub(super) info: Arc<TurnInfo>,
    pub(super) view: SessionView,
    /// `None` in a runner that has no store, as is the journal.
    pub(super) session: Option<OpenSession>,
    pub(super) journal: Option<Arc<Journal>>,
    pub(super) publication: Option<Publication>,
}

impl Opening {
    /// What observers are told. `None` in a runner that has no store.
    pub(super) async fn start(
        &self,
        given: &Metadata,
        decisions: Vec<Decision>,
    ) -> Option<TurnStart> {
        let session = self.session.as_ref()?;
        let lease = session.lease();
        let mut metadata = self.view.stored_metadata.clone();
        metadata::apply(&mut metadata, given);
        let version = lease.known.lock().await.version();
        Some(TurnStart {
            info: self.info.clone(),
            first_run: self.journal.as_ref()?.nonce,
            store: lease.store.clone(),
            incarnation: version.map(|version| version.incarnation),
            history: self.view.stored_history.clone(),
            metadata,
            agent: session.window.agent.clone(),
            decisions,
        })
    }
}

/// `outer` is the turn that this one is started from.
pub(super) async fn open<T: 'static>(
    spec: &mut TurnSpec,
    token: Uuid,
    outer: Option<&TurnState>,
    companions: &Companions<T>,
) -> Result<Opened> {
    check_input(spec)?;
    let Some(sessions) = &spec.sessions else {
        if !companions.is_empty()
            || spec.publishing.is_some()
            || !matches!(spec.intent, Intent::Anonymous)
        {
            return Err(needs_store());
        }
        let info = spec.take_info(token);
        let opening = Opening {
            info,
            view: SessionView::default(),
            session: None,
            journal: None,
            publication: None,
        };
        return Ok(Opened::Ready(Box::new(opening)));
    };

    let mut session = lease(spec, sessions, token, outer).await?;
    let loaded = async {
        if spec.options.keeps_pause {
            Box::pin(refuse_if_paused(spec, session.lease())).await?;
        }
        if !companions.is_empty() {
            Box::pin(begin_companions(companions, &session)).await?;
        }
        load(spec, &mut session, companions).await
    };
    let ended = match loaded.await {
        Ok(Loaded::Ready {
            info,
            view,
            journal,
        }) => match publish(spec, &info, &journal).await {
            Ok(publication) => {
                let opening = Opening {
                    info,
                    view,
                    session: Some(session),
                    journal: Some(journal),
                    publication,
                };
                return Ok(Opened::Ready(Box::new(opening)));
            }
            Err(failure) => Err(failure),
        },
        Ok(Loaded::Committed(reply)) => Ok(Opened::Committed(reply)),
        Err(refusal) => Err(refusal),
    };
    Box::pin(session.release()).await;
    ended
}

/// Makes the turn known to watchers, if it is to have any. One that had them in an earlier run
/// keeps them, and so gets the steering messages that were waiting.
async fn publish(
    spec: &TurnSpec,
    info: &TurnInfo,
    journal: &Journal,
) -> Result<Option<Publication>> {
    let Some(sessions) = &spec.sessions else {
        return Ok(None);
    };
    let is_rerun = journal.nonce != info.id;
    let is_public = spec.publishing.is_some()
        || is_rerun
            && Box::pin(was_published(
                &*sessions.store,
                &info.session,
                journal.nonce,
            ))
            .await?;
    if !is_public {
        return Ok(None);
    }
    let is_detached = spec
        .publishing
        .as_ref()
        .is_some_and(|it| it.started.is_some());
    let unwatched_limit = spec
        .options
        .unwatched_timeout
        .unwrap_or(DEFAULT_UNWATCHED_TIMEOUT);
    let setup = PublisherSetup {
        hub: sessions.hub.clone(),
        lease: journal.lease.clone(),
        handle: TurnHandle(spec.signals.clone()),
        turn: journal.nonce,
        unwatched_limit: is_detached.then_some(unwatched_limit),
    };
    Box::pin(Publication::start(setup, info)).await.map(Some)
}

impl TurnSpec {
    /// What the running turn knows of itself. It takes the message.
    pub(super) fn take_info(&mut self, id: Uuid) -> Arc<TurnInfo> {
        let message = std::mem::replace(&mut self.message, Item::new(Role::User, Vec::new()));
        Arc::new(TurnInfo::new(
            id,
            self.session.clone(),
            self.owner.clone(),
            message,
        ))
    }
}

fn check_input(spec: &TurnSpec) -> Result<()> {
    check_id("session id", &spec.session)?;
    if let Some(owner) = &spec.owner {
        check_id("owner", owner)?;
    }
    if spec.message.is_blank() && !matches!(spec.intent, Intent::Resume(_)) {
        return Err(Error::Input("the message is empty".into()));
    }
    Ok(())
}

async fn lease(
    spec: &TurnSpec,
    sessions: &Arc<Sessions>,
    token: Uuid,
    outer: Option<&TurnState>,
) -> Result<OpenSession> {
    // Two handles may lead to one database. If an outer turn has this id and it is busy, we may be
    // waiting for ourselves.
    let mut may_be_reentrant = false;
    if let Some(outer) = outer {
        for held in outer.leases_on(&spec.session) {
            if Arc::ptr_eq(&held.store, &sessions.store) {
                return Err(Error::ReentrantTurn);
            }
            may_be_reentrant = true;
        }
    }
    let request = LeaseRequest {
        session: spec.session.clone(),
        owner: spec.owner.clone(),
        token,
        wait: spec.options.wait.filter(|_| !may_be_reentrant),
        asked_at: Instant::now(),
        signals: spec.signals.clone(),
    };
    match sessions.open(request).await {
        Err(Error::SessionBusy) if may_be_reentrant => Err(Error::ReentrantTurn),
        opened => opened,
    }
}

async fn begin_companions<T: 'static>(
    companions: &Companions<T>,
    session: &OpenSession,
) -> Result<()> {
    let lease = session.lease();
    let stored = lease.known.lock().await.stored.clone();
    let (changes, metadata) =
        with_store_timeout(companions.begin(&*lease.store, stored.as_ref())).await?;
    lease.write(changes, &metadata).await
}
