//! A request as it will be sent: its history, with a checkpoint in place of the start.

use callspec_core::layer::{Abridger, Checkpoint, ModelRequest};
use callspec_core::{History, Item, Part, Result, Role, Scope, Summary};

pub(crate) struct View {
    pub(crate) request: ModelRequest,
    pub(crate) abridger: Abridger,
    /// `None` while the request has its whole history.
    abridged: Option<Box<Abridged>>,
}

struct Abridged {
    whole: History,
    checkpoint: Checkpoint,
}

impl View {
    pub(crate) fn new(request: ModelRequest) -> Self {
        let mut view = Self {
            request,
            abridger: Abridger::current(),
            abridged: None,
        };
        view.catch_up();
        view
    }

    pub(crate) fn items(&self) -> &History {
        self.request.history()
    }

    fn whole(&self) -> &History {
        self.abridged
            .as_ref()
            .map_or(self.items(), |abridged| &abridged.whole)
    }

    /// How many items of the whole history are replaced, and by how many.
    fn replaced(&self) -> (usize, usize) {
        self.abridged.as_ref().map_or((0, 0), |abridged| {
            let checkpoint = &abridged.checkpoint;
            (checkpoint.covers(), checkpoint.replacement().len())
        })
    }

    /// How many items of the whole history the first `count` of the view stand for.
    fn covered_by(&self, count: usize) -> usize {
        let (covers, replacement) = self.replaced();
        covers + count.saturating_sub(replacement)
    }

    /// Applies a checkpoint that covers more, if another call has made one. Returns whether it did.
    fn catch_up(&mut self) -> bool {
        let found = self.abridger.find(self.whole(), self.request.is_replayed());
        let further = found.filter(|checkpoint| checkpoint.covers() > self.replaced().0);
        further.map(|checkpoint| self.apply(checkpoint)).is_some()
    }

    fn apply(&mut self, checkpoint: Checkpoint) {
        let whole = self.whole().clone();
        let mut items = checkpoint.replacement().clone();
        items.append(&whole.slice(checkpoint.covers()..usize::MAX));
        self.request.set_paired_history(items);
        self.abridged = Some(Box::new(Abridged { whole, checkpoint }));
    }

    /// Reserves the first `count` items for a summary. `None` if another call has just shortened
    /// the view.
    pub(crate) async fn reserve(&mut self, count: usize) -> Option<impl Send + use<>> {
        let guard = self
            .abridger
            .lock(self.whole(), self.covered_by(count))
            .await;
        (!self.catch_up()).then_some(guard)
    }

    /// Lets `start`, which is made of the first `count` items alone, stand for them from now on.
    pub(crate) async fn replace_start(&mut self, count: usize, mut start: History) -> Result<()> {
        let attachment_bytes = self.items().attachment_bytes();
        start.append(&self.items().slice(count..self.replaced().1));
        let checkpoint = Checkpoint::new(self.whole(), self.covered_by(count), start);
        self.apply(checkpoint.clone());
        if self.items().attachment_bytes() < attachment_bytes {
            // The last count may have been mostly theirs.
            self.request.set_tokens(None);
        }
        self.abridger.add(checkpoint).await
    }

    /// How many of the first items are the session's own, or stand for such.
    pub(crate) fn session_items(&self) -> usize {
        let (covers, replacement) = self.replaced();
        match self
            .abridger
            .session_items(self.whole())
            .checked_sub(covers)
        {
            Some(beyond) => replacement + beyond,
            None => 0,
        }
    }

    /// The summary that it starts with.
    pub(crate) fn summary(&self) -> Option<&Summary> {
        match self.items().iter().next()?.parts.first()? {
            Part::Summary(summary) => Some(summary),
            _ => None,
        }
    }

    /// The places of the call's prompt and of the person's message, which are never summarised.
    pub(crate) fn pinned(&self) -> Vec<usize> {
        let items = Vec::from_iter(self.items().iter());
        let scope = Scope::current();
        let prompt = items.iter().rposition(|item| item.role == Role::User);
        let message = items
            .iter()
            .rposition(|item| Some(*item) == scope.message());
        let mut pinned = Vec::from_iter(message.into_iter().chain(prompt));
        pinned.dedup();
        pinned
    }

    /// Where the newest round of tools starts, or the prompt if there is none yet.
    pub(crate) fn newest_start(&self) -> usize {
        let starts_it = |item: &&Item| matches!(item.role, Role::User | Role::Assistant);
        let items = Vec::from_iter(self.items().iter());
        items.iter().rposition(starts_it).unwrap_or_default()
    }
}
