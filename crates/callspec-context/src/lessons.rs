//! What refusals have shown of each host and model.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use callspec_core::layer::ModelRequest;

use crate::options::Options;

/// Bounds the memory for lessons, since hosts and models may come from outside.
const MAX_LESSONS: usize = 1024;

/// What this process has learned of the engines that name their host.
static LESSONS: Lessons = Lessons(RwLock::new(BTreeMap::new()));

#[derive(Default)]
pub(crate) struct Lessons(RwLock<BTreeMap<Key, u64>>);

/// With the host and the model.
type Key = (Limit, String, String);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    Tokens,
    AttachmentBytes,
}

pub(crate) fn get(limit: Limit, request: &ModelRequest, options: &Options) -> Option<u64> {
    let lessons = lessons_for(request, options);
    let lessons = lessons.0.read().unwrap_or_else(PoisonError::into_inner);
    if lessons.is_empty() {
        return None;
    }
    lessons.get(&key(limit, request)).copied()
}

pub(crate) fn set(limit: Limit, request: &ModelRequest, options: &Options, value: u64) {
    let lessons = lessons_for(request, options);
    let mut lessons = lessons.0.write().unwrap_or_else(PoisonError::into_inner);
    if lessons.len() >= MAX_LESSONS {
        lessons.pop_first();
    }
    lessons.insert(key(limit, request), value);
}

/// The most bytes of earlier attachments that go in `request`.
pub(crate) fn attachment_bytes(request: &ModelRequest, options: &Options) -> u64 {
    let learned = get(Limit::AttachmentBytes, request, options);
    learned.unwrap_or(u64::MAX).min(options.attachment_bytes)
}

/// Notes that `request` was refused for the bytes of its attachments.
pub(crate) fn refused_bytes(request: &ModelRequest, options: &Options) {
    let half = request.history().attachment_bytes() / 2;
    let lowest = half.min(attachment_bytes(request, options));
    set(Limit::AttachmentBytes, request, options, lowest);
}

fn lessons_for<'a>(request: &ModelRequest, options: &'a Options) -> &'a Lessons {
    match request.engine().and_then(|engine| engine.host()) {
        Some(_) => &LESSONS,
        None => &options.lessons,
    }
}

fn key(limit: Limit, request: &ModelRequest) -> Key {
    let host = request.engine().and_then(|engine| engine.host());
    (
        limit,
        host.unwrap_or_default().to_owned(),
        request.model().to_owned(),
    )
}
