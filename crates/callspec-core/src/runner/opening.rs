//! From a turn's description to a session that is leased, loaded and ready for the flow.

use std::sync::Arc;

use uuid::Uuid;

use super::Companion;
use super::record::decode_metadata;
use super::resume::{self, HAS_JOURNAL, Intent, Standing};
use super::sessions::{Claim, Opened, bounded};
use super::state::TurnState;
use super::turn::TurnSpec;
use crate::store::check_id;
use crate::{Error, Metadata, Result};

/// The session, if the runner has a store; its metadata; and where the turn stands.
pub(super) type Opening = (Option<Opened>, Metadata, Standing);

pub(super) async fn open<T: 'static>(
    spec: &mut TurnSpec,
    token: Uuid,
    outer: Option<&TurnState>,
    companion: Option<&dyn Companion<T>>,
) -> Result<Opening> {
    let Some(mut opened) = lease(spec, token, outer).await? else {
        let is_plain = companion.is_none() && matches!(spec.intent, Intent::Anonymous);
        let needs_store = || {
            Error::Config(
                "this turn needs a runner with a store: give it one with `.store(..)`".into(),
            )
        };
        return is_plain
            .then(|| (None, Metadata::new(), Standing::Anonymous))
            .ok_or_else(needs_store);
    };
    let prepared = async {
        if let Some(companion) = companion {
            let tenure = &opened.held.0;
            let stored = tenure.writer.lock().await.stored.clone();
            let (changes, metadata) =
                bounded(companion.begin(&*tenure.sessions.store, stored.as_ref())).await?;
            Box::pin(tenure.write(changes, &metadata)).await?;
        }
        load(spec, &mut opened).await
    };
    match prepared.await {
        Ok((metadata, standing)) => Ok((Some(opened), metadata, standing)),
        Err(error) => {
            opened.roll_back().await;
            Err(error)
        }
    }
}

async fn lease(spec: &TurnSpec, token: Uuid, outer: Option<&TurnState>) -> Result<Option<Opened>> {
    let TurnSpec {
        session,
        owner,
        control,
        ..
    } = spec;
    check_id("session id", session)?;
    owner
        .iter()
        .try_for_each(|owner| check_id("owner", owner))?;
    if spec.message.is_blank() && !matches!(spec.intent, Intent::Resume(_)) {
        return Err(Error::Input("the message is empty".into()));
    }
    let Some(sessions) = &spec.sessions else {
        return Ok(None);
    };
    if outer.is_some_and(|outer| {
        outer.holds(session, |held| {
            Arc::ptr_eq(&held.sessions.store, &sessions.store)
        })
    }) {
        return Err(Error::ReentrantTurn);
    }
    // Two handles may lead to one database. If the id is ours and it is busy, we would be waiting for ourselves.
    let may_be_reentrant = outer.is_some_and(|outer| outer.holds(session, |_| true));
    let wait = spec.options.wait.filter(|_| !may_be_reentrant);
    let claim = Claim {
        session: session.clone(),
        owner: owner.clone(),
        token,
        wait,
        control: control.clone(),
    };
    match sessions.lease(claim).await {
        Err(Error::SessionBusy) if may_be_reentrant => Err(Error::ReentrantTurn),
        opened => opened.map(Some),
    }
}

async fn load(spec: &mut TurnSpec, opened: &mut Opened) -> Result<(Metadata, Standing)> {
    opened.load_window().await?;
    let mut metadata = decode_metadata(opened.held.0.writer.lock().await.metadata())?;
    let has_journal = metadata.shift_remove(HAS_JOURNAL).is_some();
    if !has_journal && matches!(spec.intent, Intent::Anonymous) {
        return Ok((metadata, Standing::Anonymous));
    }
    Ok((
        metadata,
        Box::pin(resume::establish(spec, opened, has_journal)).await?,
    ))
}
