//! An agent whose model costs nothing, so that all that is left is the runtime and the store.

use callspec::BoxFuture;
use callspec::engine::{Completion, Engine, Request, Target};
use callspec::prelude::*;

pub(super) const QUESTION: &str = "Where is my parcel?";

/// Encodes the history as a real engine would, and answers after one turn of the scheduler.
struct Instant(Target);

impl Engine for Instant {
    fn respond<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Completion>> {
        Box::pin(async move {
            let encode = |item: &Item, out: &mut Vec<u8>| {
                serde_json::to_writer(out, item).map_err(Error::other)
            };
            request.history().encode(&self.0, encode, |_| {})?;
            tokio::task::yield_now().await;
            Ok(Completion::new(Item::assistant(
                "A parcel is on its way. ".repeat(20),
            )))
        })
    }
}

pub(super) fn clerk() -> Result<Agent> {
    agent("Clerk")
        .engine(Instant(Target::new("instant", ())))
        .build()
}

/// A runner whose turns make one call, after a step that is an effect or is read-only.
pub(super) fn stepping(is_effect: bool) -> Result<Runner> {
    let clerk = clerk()?;
    Ok(Runner::flow(async move |message| {
        let charge = step("charge", async { Ok(15) });
        if is_effect {
            charge
        } else {
            charge.read_only()
        }
        .await?;
        clerk.call(message).await
    }))
}
