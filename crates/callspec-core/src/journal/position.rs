//! Where in a flow something happens, named so that another run of the flow finds the same place.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use callspec_util::lock;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{History, Metadata};

type Label = (&'static str, Arc<str>);

/// Nothing here is hashed until a journal is read or written, which most turns never do.
#[derive(Default)]
pub(crate) struct Position {
    pub(super) parent: Option<Arc<Position>>,
    /// The tool or step whose body this is in.
    pub(super) within: Option<Arc<Position>>,
    label: Label,
    occurrence: u32,
    input: Input,
    children: Mutex<BTreeMap<Label, u32>>,
    key: OnceLock<String>,
    fingerprint: OnceLock<String>,
    /// Set once a tool or step runs here.
    pub(super) body: OnceLock<Body>,
    /// How many things have begun in the same tool or step, or in the flow itself.
    pub(super) begun: Arc<AtomicUsize>,
    /// How many places below this one wait for a person.
    pub(super) waiters: AtomicUsize,
}

/// What is asked at a position. If it differs between runs, the flow has diverged.
#[derive(Default, Serialize)]
pub(crate) enum Input {
    /// The same as at the parent.
    #[default]
    Inherited,
    Items(History),
    Text(String),
}

pub(super) struct Body {
    pub(super) repeatable: bool,
    pub(super) begun: Arc<AtomicUsize>,
    /// What it has set, to be set again when its result is replayed.
    pub(super) metadata: Mutex<Metadata>,
}

impl Position {
    /// The next occurrence of this kind and name below here.
    pub(crate) fn child(
        self: &Arc<Self>,
        kind: &'static str,
        name: impl Into<Arc<str>>,
        input: Input,
    ) -> Arc<Self> {
        let child = self.below((kind, name.into()), input);
        child.begun.fetch_add(1, SeqCst);
        child
    }

    /// A place for the journal's own notes on this one, which not every run needs.
    pub(super) fn part(self: &Arc<Self>, kind: &'static str) -> Arc<Self> {
        self.below((kind, Arc::default()), Input::Inherited)
    }

    fn below(self: &Arc<Self>, label: Label, input: Input) -> Arc<Self> {
        let begun = self
            .body
            .get()
            .map_or(&self.begun, |body| &body.begun)
            .clone();
        let occurrence = *lock(&self.children)
            .entry(label.clone())
            .and_modify(|count| *count += 1)
            .or_default();
        let (parent, within) = (Some(self.clone()), self.enclosure().cloned());
        let (children, key, fingerprint, body, waiters) = Default::default();
        Arc::new(Self {
            parent,
            within,
            label,
            occurrence,
            input,
            begun,
            children,
            key,
            fingerprint,
            body,
            waiters,
        })
    }

    /// The tool or step that code at this position runs in.
    pub(super) fn enclosure(self: &Arc<Self>) -> Option<&Arc<Self>> {
        self.body.get().map(|_| self).or(self.within.as_ref())
    }

    pub(super) fn bodies(self: &Arc<Self>) -> impl Iterator<Item = (&Arc<Self>, &Body)> {
        std::iter::successors(self.enclosure(), |inner| inner.within.as_ref())
            .filter_map(|at| Some((at, at.body.get()?)))
    }

    pub(super) fn ancestors(&self) -> impl Iterator<Item = &Position> {
        std::iter::successors(self.parent.as_deref(), |position| {
            position.parent.as_deref()
        })
    }

    pub(crate) fn note_metadata(self: &Arc<Self>, key: &str, value: &serde_json::Value) {
        self.bodies()
            .for_each(|(_, body)| drop(lock(&body.metadata).insert(key.to_owned(), value.clone())));
    }

    pub(super) fn name(&self) -> &str {
        &self.label.1
    }

    pub(super) fn key(&self) -> &str {
        self.key.get_or_init(|| {
            digest(&(
                self.parent.as_ref().map(|parent| parent.key()),
                &self.label,
                self.occurrence,
            ))
        })
    }

    pub(super) fn fingerprint(&self) -> &str {
        match (&self.input, &self.parent) {
            (Input::Inherited, Some(parent)) => parent.fingerprint(),
            (input, _) => self.fingerprint.get_or_init(|| digest(input)),
        }
    }
}

/// 128 bits of the SHA-256 of a value's JSON. These are stored, so they must never change for a value.
pub(crate) fn digest(value: &impl Serialize) -> String {
    let mut hasher = Sha256::new();
    let _ = serde_json::to_writer(&mut hasher, value);
    format!("{:.32x}", hasher.finalize())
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
        write!(
            f,
            "{} {:?} #{}",
            self.label.0,
            self.label.1,
            self.occurrence + 1
        )
    }
}
