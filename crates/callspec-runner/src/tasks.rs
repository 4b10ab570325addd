//! The tasks that a turn has spawned.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use callspec_core::BoxFuture;
use callspec_util::lock;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

#[derive(Debug, Default)]
pub(crate) struct Tasks {
    state: Mutex<State>,
    one_ended: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// A task is listed before it is spawned, and gets its handle afterwards.
    running: HashMap<u64, Option<AbortHandle>>,
    spawned: u64,
    is_aborted: bool,
}

impl Tasks {
    pub(crate) fn spawn(self: &Arc<Self>, task: BoxFuture<'static, ()>) -> AbortHandle {
        let guard = self.list_task();
        let id = guard.id;
        let handle = tokio::spawn(async move {
            let _guard = guard;
            task.await;
        })
        .abort_handle();

        let mut state = lock(&self.state);
        if let Some(slot) = state.running.get_mut(&id) {
            *slot = Some(handle.clone());
        }
        let is_too_late = state.is_aborted;
        drop(state);
        if is_too_late {
            handle.abort();
        }
        handle
    }

    fn list_task(self: &Arc<Self>) -> TaskGuard {
        let mut state = lock(&self.state);
        state.spawned += 1;
        let id = state.spawned;
        state.running.insert(id, None);
        TaskGuard {
            tasks: self.clone(),
            id,
        }
    }

    /// Aborts all tasks, and any that are spawned later.
    pub(crate) fn abort(&self) {
        let mut state = lock(&self.state);
        state.is_aborted = true;
        let handles: Vec<_> = state.running.values().flatten().cloned().collect();
        drop(state);
        handles.iter().for_each(AbortHandle::abort);
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.state).running.is_empty()
    }

    pub(crate) async fn all_ended(&self) {
        while !self.is_empty() {
            self.one_ended.notified().await;
        }
    }
}

/// Takes a task off the list when its future is dropped.
struct TaskGuard {
    tasks: Arc<Tasks>,
    id: u64,
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        lock(&self.tasks.state).running.remove(&self.id);
        self.tasks.one_ended.notify_one();
    }
}
