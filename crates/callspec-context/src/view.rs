//! A request as it will be sent: its history, with a checkpoint in place of the start.

use callspec_core::layer::{Abridger, Checkpoint, ModelRequest, Prefixes};
use callspec_core::{EffectNote, History, Item, Part, Result, Role, Scope, Summary};

pub(crate) struct View {
    pub(crate) request: ModelRequest,
    pub(crate) abridger: Abridger,
    /// `None` while the request has its whole history.
    abridged: Option<Box<Abridged>>,
    keeping: Keeping,
}

/// What becomes of the checkpoints that are made for the request.
enum Keeping {
    AtOnce,
    /// They wait here until the model has taken the request.
    OnSuccess(Vec<Checkpoint>),
    Never,
}

struct Abridged {
    whole: History,
    checkpoint: Checkpoint,
}

/// What a [`View`] needs to make checkpoints. It holds until the view adopts one.
pub(crate) struct Folding {
    prefixes: Prefixes,
    /// The items that stay word for word, with their places.
    pinned: Vec<(usize, History)>,
    /// The notes on earlier effects, with their places. They stay beside the summary, whose writer
    /// may not be shown all their details.
    notes: Vec<(usize, EffectNote)>,
    max_note_bytes: usize,
}

impl View {
    pub(crate) fn new(request: ModelRequest) -> Self {
        let mut view = Self {
            request,
            abridger: Abridger::current(),
            abridged: None,
            keeping: Keeping::AtOnce,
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
    pub(crate) async fn replace_start(&mut self, count: usize, start: History) -> Result<()> {
        let checkpoint = self.checkpoint(&Prefixes::of(self.whole()), count, start);
        self.adopt_and_keep(checkpoint).await
    }

    pub(crate) async fn adopt_and_keep(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.adopt(checkpoint.clone());
        self.keep(checkpoint).await
    }

    /// Readies the view for summaries of ever more of its items.
    pub(crate) fn folding(&self, max_note_bytes: usize) -> Folding {
        let pin = |index| (index, self.items().slice(index..index + 1));
        let items = self.items().iter().enumerate();
        let notes = items.filter_map(|(index, item)| Some((index, effects_in(item)?.clone())));
        Folding {
            prefixes: Prefixes::of(self.whole()),
            pinned: self.pinned().into_iter().map(pin).collect(),
            notes: notes.collect(),
            max_note_bytes,
        }
    }

    /// A checkpoint with `summary` for the first `count` items. It takes no walk over them.
    pub(crate) fn fold(&self, folding: &Folding, count: usize, summary: Summary) -> Checkpoint {
        let covered_notes = folding.notes.iter().filter(|(index, _)| *index < count);
        let note = EffectNote::join(covered_notes.map(|(_, note)| note), folding.max_note_bytes);
        let mut first = Item::from(summary);
        first.parts.extend(note.map(Part::Effects));
        let mut start = History::new();
        start.push(first);
        for (_, item) in folding.pinned.iter().filter(|(index, _)| *index < count) {
            start.append(item);
        }
        self.checkpoint(&folding.prefixes, count, start)
    }

    fn checkpoint(&self, prefixes: &Prefixes, count: usize, mut start: History) -> Checkpoint {
        if let Some(abridged) = &self.abridged {
            start.append(&abridged.checkpoint.replacement().slice(count..usize::MAX));
        }
        prefixes.checkpoint(self.covered_by(count), start)
    }

    /// Shortens the request by a checkpoint that was made for it.
    pub(crate) fn adopt(&mut self, checkpoint: Checkpoint) {
        let attachment_bytes = self.items().attachment_bytes();
        // A long job keeps these items until it ends, but will not send them again.
        let newly_covered = self.replaced().0..checkpoint.covers();
        self.whole().slice(newly_covered).release_encodings();
        self.apply(checkpoint);
        if self.items().attachment_bytes() < attachment_bytes {
            // The last count may have been mostly theirs.
            self.request.set_tokens(None);
        }
    }

    /// Lets later requests find it.
    pub(crate) async fn keep(&mut self, checkpoint: Checkpoint) -> Result<()> {
        match &mut self.keeping {
            Keeping::AtOnce => self.abridger.add(checkpoint).await?,
            Keeping::OnSuccess(held) => held.push(checkpoint),
            Keeping::Never => {}
        }
        Ok(())
    }

    /// Lets further changes outlast this request only through [`keep_held`](View::keep_held).
    pub(crate) fn hold_changes(&mut self) {
        if matches!(self.keeping, Keeping::AtOnce) {
            self.keeping = Keeping::OnSuccess(Vec::new());
        }
    }

    /// Lets no further change outlast this request.
    pub(crate) fn stop_keeping(&mut self) {
        self.keeping = Keeping::Never;
    }

    pub(crate) async fn keep_held(&mut self) -> Result<()> {
        if let Keeping::OnSuccess(held) = &mut self.keeping {
            for checkpoint in held.drain(..) {
                Box::pin(self.abridger.add(checkpoint)).await?;
            }
        }
        Ok(())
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

    /// The bytes of the note on earlier effects that stands beside the summary.
    pub(crate) fn carried_note_bytes(&self) -> usize {
        let first = self.items().iter().next();
        first.and_then(effects_in).map_or(0, EffectNote::size)
    }

    /// The places of what is never summarised: the person's message, the call's prompt, and the
    /// steering messages since.
    pub(crate) fn pinned(&self) -> Vec<usize> {
        let items = Vec::from_iter(self.items().iter());
        let scope = Scope::current();
        let steering = scope.steering();
        let is_prompt = |item: &&Item| item.role == Role::User && !steering.contains(item);
        let prompt = items.iter().rposition(is_prompt);
        let message = items
            .iter()
            .rposition(|item| Some(*item) == scope.message());
        let mut pinned = Vec::from_iter(message.into_iter().chain(prompt));
        let start = pinned.iter().copied().min().unwrap_or_default();
        pinned.extend((start..items.len()).filter(|&index| steering.contains(items[index])));
        pinned.sort_unstable();
        pinned.dedup();
        pinned
    }

    /// The place of a note on earlier effects that no reply has followed yet.
    pub(crate) fn unread_effects(&self) -> Option<usize> {
        let mut place = None;
        for (index, item) in self.items().iter().enumerate() {
            match item.parts.first() {
                Some(Part::Effects(_)) => place = Some(index),
                _ if item.role == Role::Assistant => place = None,
                _ => {}
            }
        }
        place
    }

    /// The places up to `last` that part no tool call from its result, each with the estimate for
    /// the items before it.
    pub(crate) fn possible_cuts(&self, last: usize) -> Vec<(usize, u64)> {
        let mut cuts = Vec::new();
        let mut tokens = 0;
        for (index, item) in self.items().iter().enumerate().take(last) {
            if item.role != Role::Tool {
                cuts.push((index, tokens));
            }
            tokens += item.estimated_tokens();
        }
        cuts.push((last, tokens));
        cuts
    }

    /// The size of what cannot give way: the instructions, the tools and the message.
    pub(crate) fn fixed_size(&self) -> u64 {
        let pinned = self.pinned();
        let items = self.items().iter().enumerate();
        let items = items.filter_map(|(index, item)| pinned.contains(&index).then_some(item));
        let estimate = items.map(Item::estimated_tokens).sum();
        // A count far above the estimate may be due to one old document, which can give way.
        let mut uncounted = self.request.clone();
        uncounted.set_tokens(None);
        let corrected = self.request.tokens_with(estimate);
        corrected.min(uncounted.tokens_with(estimate))
    }

    /// Where the newest round of tools starts, or the prompt if there is none yet.
    pub(crate) fn newest_start(&self) -> usize {
        let steering = Scope::current().steering();
        let starts_it = |item: &&Item| {
            matches!(item.role, Role::User | Role::Assistant) && !steering.contains(item)
        };
        let items = Vec::from_iter(self.items().iter());
        items.iter().rposition(starts_it).unwrap_or_default()
    }
}

fn effects_in(item: &Item) -> Option<&EffectNote> {
    item.parts.iter().find_map(|part| match part {
        Part::Effects(note) => Some(note),
        _ => None,
    })
}
