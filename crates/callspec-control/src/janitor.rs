//! What a plane does by itself: staying known, taking over from dead planes, and forgetting what is
//! old.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::execution::State;
use crate::{Answer, Plane, micros, now};

const TICK: Duration = Duration::from_secs(1);
/// A plane that is silent for this long loses its executions to the others.
const PLANE_TTL: Duration = Duration::from_secs(5);
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

impl Plane {
    pub(crate) async fn check_in(&self) -> Answer<()> {
        self.database.renew_plane(&self.id, PLANE_TTL).await?;
        self.refresh_registry().await
    }

    /// Three loops, so that a long sweep cannot make the plane look dead. The database logs its own
    /// failures.
    pub(crate) async fn run_maintenance(self: Arc<Self>) {
        tokio::join!(
            every(TICK, || self.check_in()),
            every(TICK, || self.take_over()),
            every(SWEEP_PERIOD, || self.sweep())
        );
    }

    async fn take_over(self: &Arc<Self>) -> Answer<()> {
        let orphans = self.database.adopt_orphans(&self.id).await?;
        if !orphans.is_empty() {
            self.refresh_registry().await.unwrap_or_default();
        }
        for orphan in orphans {
            let Ok(live) = self.track(orphan, true) else {
                continue;
            };
            let plane = self.clone();
            self.spawn(async move { plane.supervise(&live, None, true).await });
        }
        // These are mostly ones that a node reported as begun, and never again.
        for overdue in self.database.overdue(now() - micros(PLANE_TTL)).await? {
            self.end(overdue.moved_to(State::timed_out(), None)).await?;
        }
        Ok(())
    }

    async fn sweep(&self) -> Answer<()> {
        let retention = Duration::from_hours(self.config.retention_hours.into());
        let cutoff = now().saturating_sub(micros(retention));
        while self.database.forget_runs(cutoff).await? {
            sleep(TICK / 100).await;
        }
        self.database.forget_instances(cutoff).await
    }

    /// Only makes waiters hear sooner: each also looks for itself.
    pub(crate) async fn listen_to_other_planes(self: Arc<Self>) {
        loop {
            if let Ok(listener) = self.database.listen().await {
                let Some(mut listener) = listener else { return };
                while let Ok(notification) = listener.recv().await {
                    for id in notification.payload().split(' ') {
                        self.on_notification(id).await;
                    }
                }
            }
            sleep(TICK).await;
        }
    }

    async fn on_notification(&self, id: &str) {
        let live = self
            .ledger
            .live(id)
            .filter(|live| live.execution.borrow().is_open());
        if (live.is_some() || self.ledger.events.receiver_count() > 0)
            && let Ok(Some(ended)) = self.database.execution(id).await
        {
            if let Some(live) = live {
                live.move_to(&ended);
            }
            if ended.plane.as_ref().is_some_and(|plane| *plane != self.id) {
                self.ledger.publish(&ended);
            }
        }
    }
}

async fn every<F: Future>(period: Duration, chore: impl Fn() -> F) {
    loop {
        let next = Instant::now() + period;
        chore().await;
        tokio::time::sleep_until(next).await;
    }
}
