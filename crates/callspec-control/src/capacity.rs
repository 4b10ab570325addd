//! How much work each node may have waiting and running. One that hangs thus holds up no other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use callspec_util::lock;
use tokio::sync::Semaphore;

use crate::Config;

pub(crate) struct Capacities {
    max_running: usize,
    max_queue: usize,
    by_node: Mutex<HashMap<String, Capacity>>,
}

#[derive(Clone)]
pub(crate) struct Capacity {
    /// For async executions that have no parent, while they run.
    pub(crate) slots: Arc<Semaphore>,
    /// For all open executions.
    pub(crate) queue: Arc<Semaphore>,
}

impl Capacities {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            max_running: config.max_running as usize,
            max_queue: config.max_queue as usize,
            by_node: Mutex::default(),
        }
    }

    pub(crate) fn of(&self, node: &str) -> Capacity {
        let mut by_node = lock(&self.by_node);
        if let Some(known) = by_node.get(node) {
            return known.clone();
        }
        by_node.retain(|_, capacity| capacity.is_in_use());
        let capacity = Capacity {
            slots: Arc::new(Semaphore::new(self.max_running)),
            queue: Arc::new(Semaphore::new(self.max_queue)),
        };
        by_node.insert(node.to_owned(), capacity.clone());
        capacity
    }

    /// The room in the fullest queue.
    pub(crate) fn least_room(&self) -> usize {
        let by_node = lock(&self.by_node);
        let rooms = by_node.values().map(|it| it.queue.available_permits());
        rooms.min().unwrap_or(self.max_queue)
    }
}

impl Capacity {
    /// Each permit, and whoever waits for one, holds its semaphore.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.slots) > 1 || Arc::strong_count(&self.queue) > 1
    }
}
