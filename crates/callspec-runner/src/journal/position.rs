//! Where in a flow something happens, named so that another run of the flow finds the same place.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use callspec_core::{History, Metadata};
use callspec_util::lock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::{HistoryDigests, digest};

// The kinds of positions are part of the journal's keys, so their names must never change.
pub(crate) const PHASE: &str = "phase";
pub(crate) const CALL: &str = "call";
pub(crate) const TASK: &str = "task";
pub(crate) const MODEL: &str = "model";
pub(crate) const TOOL: &str = "tool";
pub(crate) const STEP: &str = "step";
pub(crate) const QUESTION: &str = "question";
const RETRY: &str = "retry";
const STEERING: &str = "steering";

/// A kind, such as "tool", and a name.
type Label = (&'static str, Arc<str>);

/// A node in the tree of a flow's phases, calls and operations. The default is the flow itself.
///
/// Nothing here is hashed until a journal is read or written, which most turns never do.
#[derive(Default)]
pub(crate) struct Position {
    parent: Option<Arc<Position>>,
    label: Label,
    /// How many earlier children of the parent have the same label.
    occurrence: u32,
    /// If it is never set, the parent's counts.
    input: OnceLock<Input>,
    children: Mutex<BTreeMap<Label, u32>>,
    key: OnceLock<String>,
    fingerprint: OnceLock<String>,
    /// The tool or step whose body this is in.
    pub(super) within: Option<Arc<Position>>,
    /// Set if a layer or hook began this: the operation that it runs around.
    around: Option<Arc<Position>>,
    /// Set once a tool or step runs here.
    pub(super) body: OnceLock<Box<Body>>,
    /// How many things have begun in the same tool or step, or in the flow itself.
    begun: Arc<AtomicUsize>,
    /// How many questions to the person hold this place up.
    pub(super) waiters: AtomicUsize,
    /// Set for a tool or step that may change the world.
    pub(super) may_act: AtomicBool,
    /// Only the flow's own position uses it.
    digests: Mutex<Option<Box<HistoryDigests>>>,
}

/// What is asked at a position. If it differs between runs, the flow has diverged.
///
/// Its JSON is hashed, so the variants' names must never change.
#[derive(Serialize)]
pub(crate) enum Input {
    Inherited,
    Items(History),
    Text(String),
}

/// The inside of a running tool or step.
#[derive(Default)]
pub(super) struct Body {
    pub(super) is_repeatable: bool,
    /// An effect's idempotency key, which may be that of an earlier turn.
    pub(super) effect_key: Option<String>,
    begun: Arc<AtomicUsize>,
    pub(super) changes: Mutex<TurnChanges>,
}

/// What a tool or step has done to its turn, to be done again when its result is replayed.
#[derive(Clone, Default)]
pub(super) struct TurnChanges {
    pub(super) metadata: Metadata,
    pub(super) seen_attachments: BTreeSet<usize>,
    pub(super) phase_data: BTreeSet<String>,
    pub(super) effects: BTreeMap<String, Heard>,
}

/// Whether the call that got an effect's result has gone on to an answer.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Heard {
    Yes,
    ByLostCall,
}

impl Position {
    /// The next thing of this kind and name that begins here.
    pub(crate) fn child(
        self: &Arc<Self>,
        kind: &'static str,
        name: &str,
        around: Option<Arc<Position>>,
    ) -> Arc<Self> {
        let mut child = self.below((kind, name.into()));
        child.around = around;
        child.begun.fetch_add(1, SeqCst);
        Arc::new(child)
    }

    /// A place for the journal's own notes on this one, which not every run needs.
    pub(super) fn annotation(self: &Arc<Self>, kind: &'static str) -> Arc<Self> {
        Arc::new(self.below((kind, Arc::default())))
    }

    /// A place for the steering messages that this call takes. Not every run looks for any.
    pub(super) fn steering(self: &Arc<Self>, occasion: u32) -> Arc<Self> {
        Arc::new(self.below((STEERING, occasion.to_string().into())))
    }

    /// A further attempt at this operation. It is named after this one, but is not in its body.
    pub(super) fn retry(self: &Arc<Self>) -> Arc<Self> {
        let mut retry = self.below((RETRY, self.label.1.clone()));
        retry.within = self.within.clone();
        retry.begun = self.begun.clone();
        retry.begun.fetch_add(1, SeqCst);
        Arc::new(retry)
    }

    fn below(self: &Arc<Self>, label: Label) -> Self {
        let mut children = lock(&self.children);
        let count = children.entry(label.clone()).or_default();
        let occurrence = *count;
        *count += 1;
        let begun = self.body.get().map_or(&self.begun, |body| &body.begun);
        Self {
            parent: Some(self.clone()),
            label,
            occurrence,
            input: OnceLock::new(),
            children: Mutex::default(),
            key: OnceLock::new(),
            fingerprint: OnceLock::new(),
            within: self.enclosing_work().cloned(),
            around: None,
            body: OnceLock::new(),
            begun: begun.clone(),
            waiters: AtomicUsize::new(0),
            may_act: AtomicBool::new(false),
            digests: Mutex::default(),
        }
    }

    /// Whether some phase holds both this and `other`.
    pub(crate) fn shares_phase_with(&self, other: &Self) -> bool {
        let mut phases = self.with_ancestors().filter(|it| it.label.0 == PHASE);
        phases.any(|phase| other.with_ancestors().any(|it| std::ptr::eq(it, phase)))
    }

    /// Must come before the fingerprint is first read.
    pub(crate) fn set_input(&self, input: Input) {
        self.input.get_or_init(|| input);
    }

    /// Stands in for the hash of the input.
    pub(super) fn set_fingerprint(&self, fingerprint: &str) {
        self.fingerprint.get_or_init(|| fingerprint.to_owned());
    }

    fn digest_history(&self, history: &History) -> String {
        let root = self.with_ancestors().last().unwrap_or(self);
        lock(&root.digests).get_or_insert_default().digest(history)
    }

    pub(super) fn open_body(&self, is_repeatable: bool, effect_key: Option<String>) {
        self.body.get_or_init(|| {
            Box::new(Body {
                is_repeatable,
                effect_key,
                ..Body::default()
            })
        });
    }

    /// The tool or step that code at this position runs in.
    pub(crate) fn enclosing_work(self: &Arc<Self>) -> Option<&Arc<Self>> {
        match self.body.get() {
            Some(_) => Some(self),
            None => self.within.as_ref(),
        }
    }

    /// All the tools and steps that code at this position runs in, innermost first.
    pub(super) fn bodies(self: &Arc<Self>) -> impl Iterator<Item = (&Arc<Self>, &Body)> {
        std::iter::successors(self.enclosing_work(), |inner| inner.within.as_ref())
            .filter_map(|work| Some((work, &**work.body.get()?)))
    }

    /// The positions that cannot end while this one waits.
    pub(super) fn held_up(&self) -> impl Iterator<Item = &Position> {
        let wrapped = self
            .with_ancestors()
            .filter_map(|position| position.around.as_deref());
        self.with_ancestors()
            .chain(wrapped.flat_map(Position::with_ancestors))
    }

    pub(super) fn with_ancestors(&self) -> impl Iterator<Item = &Position> {
        std::iter::successors(Some(self), |position| position.parent.as_deref())
    }

    /// Whether this is `outer`, or something that began inside it.
    pub(super) fn is_inside(&self, outer: &Position) -> bool {
        self.with_ancestors()
            .any(|position| std::ptr::eq(position, outer))
    }

    pub(super) fn kind(&self) -> &'static str {
        self.label.0
    }

    pub(super) fn is_tool_with_effect(&self) -> bool {
        let is_effect = self.body.get().is_some_and(|it| it.effect_key.is_some());
        is_effect && self.first_attempt().kind() == TOOL
    }

    pub(super) fn is_child_of(&self, parent: &Position) -> bool {
        self.parent
            .as_deref()
            .is_some_and(|own| std::ptr::eq(own, parent))
    }

    /// The key that its first [annotation](Position::annotation) of this kind has.
    pub(super) fn first_annotation_key(&self, kind: &str) -> String {
        digest(&(self.key(), (kind, ""), 0))
    }

    /// This operation, or the one that it retries.
    pub(super) fn first_attempt(&self) -> &Position {
        self.with_ancestors()
            .find(|position| position.label.0 != RETRY)
            .unwrap_or(self)
    }

    pub(crate) fn note_metadata(self: &Arc<Self>, key: &str, value: &Value) {
        for (_, body) in self.bodies() {
            lock(&body.changes)
                .metadata
                .insert(key.to_owned(), value.clone());
        }
    }

    pub(crate) fn note_attachment(self: &Arc<Self>, index: usize) {
        for (_, body) in self.bodies() {
            lock(&body.changes).seen_attachments.insert(index);
        }
    }

    /// Those that the innermost phase is in are not concerned, since its data ends with it.
    pub(super) fn note_phase_data(&self, type_name: &str) {
        let in_phase = self.with_ancestors().take_while(|it| it.kind() != PHASE);
        for body in in_phase.filter_map(|it| it.body.get()) {
            lock(&body.changes).phase_data.insert(type_name.to_owned());
        }
    }

    pub(super) fn innermost_phase(&self) -> Option<&Position> {
        self.with_ancestors().find(|it| it.kind() == PHASE)
    }

    pub(super) fn note_effect(self: &Arc<Self>, key: &str, heard: Heard) {
        for (_, body) in self.bodies() {
            lock(&body.changes).effects.insert(key.to_owned(), heard);
        }
    }

    /// What the tool or step here has done to its turn so far.
    pub(super) fn turn_changes(&self) -> TurnChanges {
        self.body
            .get()
            .map(|body| lock(&body.changes).clone())
            .unwrap_or_default()
    }

    pub(super) fn begun(&self) -> usize {
        self.begun.load(SeqCst)
    }

    pub(super) fn name(&self) -> &str {
        &self.label.1
    }

    /// Names the place: a hash of the path to it.
    pub(super) fn key(&self) -> &str {
        self.key.get_or_init(|| {
            let parent = self.parent.as_ref().map(|parent| parent.key());
            digest(&(parent, &self.label, self.occurrence))
        })
    }

    /// The key of the tool or step that it is in. Empty in the flow itself.
    pub(super) fn within_key(&self) -> &str {
        self.within.as_ref().map_or("", |work| work.key())
    }

    /// A hash of what is asked here.
    pub(super) fn fingerprint(&self) -> &str {
        if let Some(known) = self.fingerprint.get() {
            return known;
        }
        match (self.input.get(), &self.parent) {
            (None, Some(parent)) => parent.fingerprint(),
            (Some(Input::Items(history)), _) => self
                .fingerprint
                .get_or_init(|| self.digest_history(history)),
            (input, _) => self
                .fingerprint
                .get_or_init(|| digest(input.unwrap_or(&Input::Inherited))),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(parent) = self
            .parent
            .as_ref()
            .filter(|parent| parent.parent.is_some())
        {
            write!(f, "{parent} > ")?;
        }
        let (kind, name) = &self.label;
        write!(f, "{kind} {name:?} #{}", self.occurrence + 1)
    }
}
