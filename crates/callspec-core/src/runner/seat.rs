//! One runner's turns on one session, in order of arrival.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use callspec_util::lock;
use tokio::sync::Semaphore;

use crate::{Error, Result};

#[derive(Debug, Default)]
pub(super) struct Seats(Mutex<HashMap<Arc<str>, Weak<Seat>>>);

#[derive(Debug)]
pub(super) struct Seat {
    id: Arc<str>,
    /// Turns that someone still waits for. A cancelled one keeps the permit until its lease is released, but does
    /// not count here, so that the next turn waits for it and is not refused.
    present: AtomicUsize,
    line: Semaphore,
    seats: Arc<Seats>,
}

/// Counts a turn as present.
#[derive(Debug)]
pub(super) struct Presence(Arc<Seat>);

/// The seat, taken.
pub(super) struct Permit(Arc<Seat>);

impl Seats {
    pub(super) fn arrive(
        self: &Arc<Self>,
        id: &Arc<str>,
        will_wait: bool,
    ) -> Result<(Arc<Seat>, Presence)> {
        let mut seats = lock(&self.0);
        let seat = seats.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let seat = Arc::new(Seat {
                id: id.clone(),
                present: 0.into(),
                line: Semaphore::new(1),
                seats: self.clone(),
            });
            seats.insert(id.clone(), Arc::downgrade(&seat));
            seat
        });
        let admitted = will_wait || seat.present.load(SeqCst) == 0;
        seat.present.fetch_add(admitted.into(), SeqCst);
        drop(seats);
        admitted
            .then(|| (seat.clone(), Presence(seat)))
            .ok_or(Error::SessionBusy)
    }

    /// Waits for what is left of the turns that nobody waits for.
    pub(super) async fn vacated(&self) {
        let seats: Vec<_> = lock(&self.0).values().filter_map(Weak::upgrade).collect();
        for seat in seats
            .into_iter()
            .filter(|seat| seat.present.load(SeqCst) == 0)
        {
            drop(seat.take().await);
        }
    }
}

impl Seat {
    pub(super) async fn take(self: Arc<Self>) -> Result<Permit> {
        self.line.acquire().await.map_err(Error::other)?.forget();
        Ok(Permit(self))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = lock(&self.seats.0);
        if seats
            .get(&self.id)
            .is_some_and(|seat| seat.strong_count() == 0)
        {
            seats.remove(&self.id);
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.present.fetch_sub(1, SeqCst);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.line.add_permits(1);
    }
}
