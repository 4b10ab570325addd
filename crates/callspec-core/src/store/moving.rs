//! Moving a session from one store to another without losing a turn.
//!
//! Both stores are leased, which keeps turns out. The copy is written first. The original then
//! becomes a marker, in one write that is refused unless the original is still what was copied. A
//! marker, and not nothing, since a turn that came to the old store would start the session afresh.

use std::time::Duration;

use super::export::{read_export, snapshot};
use super::{Change, Expect, Lease, SessionStore, Uuid, Write};
use crate::{Error, Result};

/// The whole metadata of a session that has moved.
pub(super) const MARKER: &str = r#"{"$moved":true}"#;
const LEASE_TTL: Duration = Duration::from_secs(60);

pub(super) async fn move_session<S: SessionStore + ?Sized>(
    from: &S,
    id: &str,
    to: &dyn SessionStore,
) -> Result<bool> {
    // Two tokens, so that two handles to one store find each other busy.
    let [here, there] = [(); 2].map(|()| Lease {
        session: id.to_owned(),
        token: Uuid::new_v4(),
        ttl: LEASE_TTL,
    });
    from.acquire(&here).await?;
    let moved = async {
        if let Err(refusal) = to.acquire(&there).await {
            // Only the store that gave a lease can renew it.
            return Err(match to.renew(&here).await {
                Ok(()) => Error::Config("a session cannot move to the store that it is in".into()),
                Err(_) => refusal,
            });
        }
        copy_and_mark(from, &here, to, &there).await
    };
    let moved = moved.await;
    // One that is not released expires.
    let _ = from.release(&here).await;
    let _ = to.release(&there).await;
    moved
}

async fn copy_and_mark<S: SessionStore + ?Sized>(
    from: &S,
    here: &Lease,
    to: &dyn SessionStore,
    there: &Lease,
) -> Result<bool> {
    let id = &here.session;
    let Some((json, version)) = snapshot(from, id).await? else {
        return Ok(false);
    };
    match snapshot(to, id).await? {
        // An earlier attempt has got this far.
        Some((copy, _)) if copy == json => {}
        Some(_) => return Err(Error::Conflict),
        None => {
            let mut write = read_export(&json)?;
            write.lease = Some(there.token);
            // It may be moving back, to where its marker is.
            if let Some(marker) = to.session(id).await?.filter(|session| session.has_moved()) {
                write.expect = Expect::Version(marker.version);
                if marker.owner != write.owner {
                    return Err(Error::Conflict);
                }
            }
            to.write(&write).await?;
        }
    }

    let empty = |log| Change::Cut { log, after: 0 };
    let marker = Write {
        lease: Some(here.token),
        expect: Expect::Version(version),
        metadata: Some(MARKER.into()),
        ..Write::new(id, from.logs(id).await?.into_iter().map(empty).collect())
    };
    match from.write(&marker).await {
        // The original has changed, so the copy is out of date.
        Err(Error::Conflict | Error::LeaseLost) => {
            to.renew(there).await?;
            to.delete(id).await?;
            Err(Error::SessionBusy)
        }
        written => written.map(|_| true),
    }
}
