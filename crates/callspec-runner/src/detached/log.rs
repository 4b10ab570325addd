//! A turn's newest events, numbered, and a transcript in place of the older ones.

use std::collections::VecDeque;

use callspec_core::{Event, EventKind};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// When the log has more, it drops its older half.
const MAX_BYTES: usize = 1 << 20;
/// These stay however large they are, or a watcher that keeps up could still miss one.
const MIN_CHUNKS: usize = 16;
const MAX_TRANSCRIPT_BYTES: usize = 256 << 10;
/// A chunk that has this much takes no more deltas, so their starts fit in 16 bits.
const MAX_CHUNK_BYTES: usize = 16 << 10;
/// What a transcript keeps of a tool's arguments or result.
const MAX_DETAIL_BYTES: usize = 256;

/// One event, or a run of deltas with their texts joined.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Chunk {
    first: u64,
    event: Event,
    /// Where the text of each delta but the first starts.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        with = "super::offsets"
    )]
    starts: Vec<u16>,
}

/// Events that a watcher has taken from the log in one go, with their cursors.
#[derive(Default)]
pub(super) struct Unread {
    chunk: Option<Chunk>,
    next: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct EventLog {
    /// The cursor just before the turn's first event.
    pub(super) turn_start: u64,
    /// The events up to this cursor are no longer kept.
    pub(super) dropped: u64,
    /// No event has a higher cursor.
    pub(super) newest: u64,
    /// What the turn's dropped events have shown.
    pub(super) transcript: VecDeque<Event>,
    chunks: VecDeque<Chunk>,
    bytes: usize,
    /// The last chunks of the turn before, for a watcher that has not read them. That is rare, so
    /// they stay JSON until one comes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) earlier_end: Option<Box<RawValue>>,
}

impl EventLog {
    /// For a turn whose events come after this cursor.
    pub(super) fn starting_after(cursor: u64) -> Self {
        Self {
            turn_start: cursor,
            dropped: cursor,
            newest: cursor,
            ..Self::default()
        }
    }

    /// Puts the end of the turn before in front of its own events. If that cannot be read, it is a gap.
    pub(super) fn unpack_earlier_end(&mut self) {
        let Some(json) = self.earlier_end.take() else {
            return;
        };
        let chunks: Vec<Chunk> = serde_json::from_str(json.get()).unwrap_or_default();
        for chunk in chunks.into_iter().rev() {
            self.dropped = chunk.first - 1;
            self.bytes += chunk.size();
            self.chunks.push_front(chunk);
        }
    }

    pub(super) fn push(&mut self, event: &Event) {
        self.newest += 1;
        let last = self
            .chunks
            .back_mut()
            .filter(|last| last.last() + 1 == self.newest);
        match last.and_then(|last| last.extend(event)) {
            Some(added) => self.bytes += added,
            None => {
                self.bytes += size_of_event(event);
                self.chunks.push_back(Chunk {
                    first: self.newest,
                    event: event.clone(),
                    starts: Vec::new(),
                });
            }
        }
        if self.bytes > MAX_BYTES && self.chunks.len() > MIN_CHUNKS {
            self.drop_older_half();
        }
    }

    /// Adds those of another log's events that are new.
    pub(super) fn append(&mut self, chunks: &[Chunk]) {
        for chunk in chunks {
            for cursor in chunk.first.max(self.newest + 1)..=chunk.last() {
                self.newest = cursor - 1;
                self.push(&chunk.event_at(cursor));
            }
        }
    }

    /// The first kept event past `cursor`, and the deltas that were joined to it.
    pub(super) fn next_after(&self, cursor: u64) -> Option<Unread> {
        let chunk = self.chunks.get(self.index_after(cursor))?;
        let next = chunk.first.max(cursor + 1);
        Some(Unread {
            chunk: Some(chunk.rest_from(next)),
            next,
        })
    }

    /// The kept events past `cursor`.
    pub(super) fn chunks_after(&self, cursor: u64) -> Vec<Chunk> {
        let chunks = self.chunks.range(self.index_after(cursor)..);
        chunks
            .map(|chunk| chunk.rest_from(chunk.first.max(cursor + 1)))
            .collect()
    }

    fn index_after(&self, cursor: u64) -> usize {
        match self.chunks.back() {
            // A watcher that keeps up is spared the search.
            Some(newest) if newest.first <= cursor.saturating_add(1) => {
                self.chunks.len() - usize::from(cursor < newest.last())
            }
            _ => self.chunks.partition_point(|chunk| chunk.last() <= cursor),
        }
    }

    fn drop_older_half(&mut self) {
        self.earlier_end = None;
        while self.bytes > MAX_BYTES / 2
            && self.chunks.len() > MIN_CHUNKS
            && let Some(oldest) = self.chunks.pop_front()
        {
            self.bytes = self.bytes.saturating_sub(oldest.size());
            self.dropped = oldest.last();
            if self.dropped > self.turn_start {
                self.transcript.extend(condense(oldest.event));
            }
        }
        let mut bytes: usize = self.transcript.iter().map(size_of_event).sum();
        while bytes > MAX_TRANSCRIPT_BYTES
            && let Some(oldest) = self.transcript.pop_front()
        {
            bytes -= size_of_event(&oldest);
        }
    }
}

impl Chunk {
    fn last(&self) -> u64 {
        self.first + self.starts.len() as u64
    }

    fn size(&self) -> usize {
        size_of_event(&self.event) + size_of_val(&*self.starts)
    }

    /// Adds `event` if it is a delta that goes on from this one's, and returns the bytes it takes.
    fn extend(&mut self, event: &Event) -> Option<usize> {
        let is_alike = self.event.call == event.call
            && self.event.replayed == event.replayed
            && is_same_stream(&self.event.kind, &event.kind);
        let more = delta_text(event).filter(|_| is_alike)?;
        let text = delta_text_mut(&mut self.event).filter(|text| text.len() < MAX_CHUNK_BYTES)?;
        self.starts.push(text.len() as u16);
        text.push_str(more);
        Some(more.len() + size_of::<u16>())
    }

    fn event_at(&self, cursor: u64) -> Event {
        let Some(joined) = delta_text(&self.event) else {
            return self.event.clone();
        };
        let end = self
            .starts
            .get((cursor - self.first) as usize)
            .map_or(joined.len(), |end| *end as usize);
        self.event
            .with_delta(joined.get(self.start_of(cursor)..end).unwrap_or_default())
    }

    fn rest_from(&self, cursor: u64) -> Self {
        let Some(joined) = delta_text(&self.event) else {
            return self.clone();
        };
        let start = self.start_of(cursor);
        let starts = self.starts.iter().skip((cursor - self.first) as usize);
        Self {
            first: cursor,
            event: self
                .event
                .with_delta(joined.get(start..).unwrap_or_default()),
            starts: starts
                .map(|later| later.saturating_sub(start as u16))
                .collect(),
        }
    }

    fn start_of(&self, cursor: u64) -> usize {
        let index = ((cursor - self.first) as usize).checked_sub(1);
        index.map_or(0, |index| self.starts[index] as usize)
    }
}

impl Unread {
    pub(super) fn last_cursor(&self) -> u64 {
        self.chunk.as_ref().map_or(0, Chunk::last)
    }
}

impl Iterator for Unread {
    type Item = (u64, Event);

    fn next(&mut self) -> Option<(u64, Event)> {
        let cursor = self.next;
        self.next += 1;
        if let Some(single) = self.chunk.take_if(|chunk| chunk.starts.is_empty()) {
            return Some((cursor, single.event));
        }
        let event = self.chunk.as_ref()?.event_at(cursor);
        self.chunk.take_if(|chunk| chunk.last() == cursor);
        Some((cursor, event))
    }
}

fn is_same_stream(one: &EventKind, other: &EventKind) -> bool {
    match (one, other) {
        (
            EventKind::ToolArgumentsDelta { id, .. },
            EventKind::ToolArgumentsDelta { id: next, .. },
        ) => id == next,
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}

fn delta_text(event: &Event) -> Option<&str> {
    match &event.kind {
        EventKind::TextDelta { text, .. }
        | EventKind::ReasoningDelta { text, .. }
        | EventKind::ToolArgumentsDelta { text, .. } => Some(text),
        _ => None,
    }
}

fn delta_text_mut(event: &mut Event) -> Option<&mut String> {
    match &mut event.kind {
        EventKind::TextDelta { text, .. }
        | EventKind::ReasoningDelta { text, .. }
        | EventKind::ToolArgumentsDelta { text, .. } => Some(text),
        _ => None,
    }
}

/// What a transcript keeps of `event`.
fn condense(mut event: Event) -> Option<Event> {
    match &mut event.kind {
        EventKind::ReasoningDelta { .. }
        | EventKind::ToolArgumentsDelta { .. }
        | EventKind::ToolProgress { .. }
        | EventKind::AnswerField { .. }
        | EventKind::Usage { .. }
        | EventKind::Custom { .. } => {
            return None;
        }
        EventKind::ToolCall {
            arguments: detail, ..
        }
        | EventKind::ToolResult { text: detail, .. }
            if detail.len() > MAX_DETAIL_BYTES =>
        {
            *detail = format!(
                "{}…",
                &detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)]
            );
        }
        _ => {}
    }
    Some(event)
}

fn size_of_event(event: &Event) -> usize {
    let content = match &event.kind {
        EventKind::TextDelta { text, .. }
        | EventKind::ReasoningDelta { text, .. }
        | EventKind::ToolCall {
            arguments: text, ..
        }
        | EventKind::ToolArgumentsDelta { text, .. }
        | EventKind::ToolResult { text, .. }
        | EventKind::AgentResult { text, .. }
        | EventKind::Summarised { text, .. }
        | EventKind::Steered { text, .. } => text.len(),
        EventKind::Custom { data, .. }
        | EventKind::ToolProgress { progress: data, .. }
        | EventKind::AnswerField { value: data, .. } => data.to_string().len(),
        _ => 0,
    };
    size_of::<Chunk>() + content
}
