//! From a turn's description to a session that is leased, loaded and ready for the flow.

use std::sync::Arc;

use callspec_core::store::check_id;
use callspec_core::{Error, Metadata, Result};
use tokio::time::Instant;
use uuid::Uuid;

use super::TurnSpec;
use super::resume::{Intent, Standing, find_standing};
use crate::companion::Companions;
use crate::context::TurnState;
use crate::journal::HAS_JOURNAL;
use crate::metadata;
use crate::session::{LeaseRequest, OpenSession, Sessions};
use crate::wait::with_store_timeout;

pub(super) struct Opening {
    /// `None` in a runner that has no store.
    pub(super) session: Option<OpenSession>,
    pub(super) metadata: Metadata,
    pub(super) standing: Standing,
}

/// `outer` is the turn that this one is started from.
pub(super) async fn open<T: 'static>(
    spec: &mut TurnSpec,
    token: Uuid,
    outer: Option<&TurnState>,
    companions: &Companions<T>,
) -> Result<Opening> {
    check_input(spec)?;
    let Some(sessions) = &spec.sessions else {
        if !companions.is_empty() || !matches!(spec.intent, Intent::Anonymous) {
            return Err(Error::Config(
                "this turn needs a runner with a store: give it one with `.store(..)`".into(),
            ));
        }
        return Ok(Opening {
            session: None,
            metadata: Metadata::new(),
            standing: Standing::Anonymous,
        });
    };
    let mut session = lease(spec, sessions, token, outer).await?;
    let loaded = async {
        if !companions.is_empty() {
            Box::pin(begin_companions(companions, &session)).await?;
        }
        load(spec, &mut session).await
    };
    match loaded.await {
        Ok((metadata, standing)) => Ok(Opening {
            session: Some(session),
            metadata,
            standing,
        }),
        Err(error) => {
            session.release().await;
            Err(error)
        }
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

async fn load(spec: &mut TurnSpec, session: &mut OpenSession) -> Result<(Metadata, Standing)> {
    session.load_window().await?;
    let mut metadata = metadata::decode(session.lease().known.lock().await.metadata())?;
    let has_journal = metadata.remove(HAS_JOURNAL).is_some();
    if !has_journal && matches!(spec.intent, Intent::Anonymous) {
        return Ok((metadata, Standing::Anonymous));
    }
    let standing = Box::pin(find_standing(spec, session)).await?;
    Ok((metadata, standing))
}
