use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cached::Encodings;
use crate::engine::Target;
use crate::{Item, Part, Result, Role};

/// A list of [`Item`]s that is cheap to clone and remembers its wire forms.
///
/// Keep one and pass clones to [`Call::history`](crate::Call::history): it is then encoded once, however many
/// calls carry it.
#[derive(Clone, Default)]
pub struct History {
    /// The long, settled start, shared by every clone.
    base: Option<Arc<Vec<Arc<Block>>>>,
    tail: Vec<Arc<Block>>,
}

/// Items that were added together and are encoded together. Never empty.
struct Block {
    items: Vec<Item>,
    /// The roles of the first and last items that are sent; `None` if all are blank.
    edges: Option<(Role, Role)>,
    weight: usize,
    encodings: Encodings,
}

impl History {
    /// An empty history.
    pub fn new() -> Self {
        Self::default()
    }

    /// The items, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Item> + Clone {
        self.blocks().flat_map(|block| &block.items)
    }

    /// The newest item.
    pub fn last(&self) -> Option<&Item> {
        self.iter().next_back()
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.blocks().map(|block| block.items.len()).sum()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.blocks().next().is_none()
    }

    /// Adds an item. Clones are not affected.
    pub fn push(&mut self, item: Item) {
        self.tail.push(Block::new(vec![item]));
    }

    /// Adds the items of `other`, sharing them.
    pub fn append(&mut self, other: &History) {
        self.tail.extend(other.blocks().cloned());
    }

    /// Adds the newest block of `other`, so that both share its encodings.
    pub(crate) fn push_last_of(&mut self, other: &History) {
        self.tail.extend(other.blocks().next_back().cloned());
    }

    pub(crate) fn block_count(&self) -> usize {
        self.base.as_ref().map_or(0, |base| base.len()) + self.tail.len()
    }

    /// The blocks after the first `count`.
    pub(crate) fn after(&self, count: usize) -> History {
        History {
            base: None,
            tail: self.blocks().skip(count).cloned().collect(),
        }
    }

    /// What was added since the history was last settled: for a session's, what this turn has added.
    pub(crate) fn unsettled(&self) -> History {
        History {
            base: None,
            tail: self.tail.clone(),
        }
    }

    /// Forgets the first `count` blocks and makes a clone of the rest one pointer.
    pub(crate) fn settle(&mut self, count: usize) {
        let base = Arc::make_mut(self.base.get_or_insert_default());
        base.append(&mut self.tail);
        base.drain(..count);
    }

    /// Roughly the memory that it holds, encodings included.
    pub(crate) fn weight(&self) -> usize {
        self.blocks()
            .map(|block| block.weight + block.encodings.weight())
            .sum()
    }

    fn blocks(&self) -> impl DoubleEndedIterator<Item = &Arc<Block>> + Clone {
        self.base
            .as_deref()
            .map_or(&[][..], Vec::as_slice)
            .iter()
            .chain(&self.tail)
    }

    /// For engines: hands `sink` the wire form of the history, in pieces, calling `encode` only for items that
    /// were not yet encoded for `target`.
    ///
    /// Blank items are left out and neighbours of one role are merged, since some servers demand alternation.
    ///
    /// # Errors
    /// The first error of `encode`.
    pub fn encode(
        &self,
        target: &Target,
        mut encode: impl FnMut(&Item, &mut Vec<u8>) -> Result<()>,
        mut sink: impl FnMut(&Bytes),
    ) -> Result<()> {
        let mut blocks = self
            .blocks()
            .filter_map(|block| Some((block, block.edges?)))
            .peekable();
        while let Some((block, (_, mut last_role))) = blocks.next() {
            let mut joined = Vec::new();
            while let Some((next, (_, role))) =
                blocks.next_if(|(_, (first_role, _))| *first_role == last_role)
            {
                joined.push(next);
                last_role = role;
            }
            let items = block
                .items
                .iter()
                .chain(joined.iter().flat_map(|block| &block.items));
            let encode_all = || encode_merged(items, block.weight, &mut encode);
            if joined.is_empty() {
                sink(&*block.encodings.get_or_encode(target.key(), encode_all)?);
            } else {
                sink(&{ encode_all }()?.into());
            }
        }
        Ok(())
    }
}

fn encode_merged<'a>(
    items: impl Iterator<Item = &'a Item>,
    capacity: usize,
    encode: &mut impl FnMut(&Item, &mut Vec<u8>) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(capacity);
    let mut items = items.filter(|item| !item.is_blank()).peekable();
    while let Some(item) = items.next() {
        let mut merged = None;
        while let Some(next) = items.next_if(|next| next.role == item.role) {
            merged = Some(merge(merged.unwrap_or_else(|| item.clone()), next));
        }
        encode(merged.as_ref().unwrap_or(item), &mut out)?;
    }
    Ok(out)
}

/// Joins two items of one role. Only the later one keeps its provider data, since an item has one origin.
fn merge(mut earlier: Item, later: &Item) -> Item {
    earlier.parts.retain_mut(|part| match part {
        Part::Reasoning { .. } => false,
        Part::Text { opaque, .. } => {
            *opaque = None;
            true
        }
        _ => true,
    });
    if let Some(Part::Text { text, .. }) = earlier.parts.last_mut() {
        text.push_str("\n\n");
    }
    // Reasoning has to open a message.
    let opening = later
        .parts
        .iter()
        .take_while(|part| matches!(part, Part::Reasoning { .. }))
        .count();
    let (reasoning, rest) = later.parts.split_at(opening);
    earlier.parts.splice(..0, reasoning.iter().cloned());
    earlier.parts.extend_from_slice(rest);
    Item {
        origin: later.origin.clone(),
        ..earlier
    }
}

/// Drops every tool call that is not directly followed by its result, and every result without its call.
pub(crate) fn drop_unpaired(mut items: Vec<Item>) -> Vec<Item> {
    for at in 0..items.len() {
        let (before, rest) = items.split_at_mut(at);
        let Some((item, after)) = rest.split_first_mut() else {
            break;
        };
        item.parts.retain(|part| match part {
            Part::ToolCall(call) => after
                .first()
                .is_some_and(|next| next.tool_results().any(|r| r.call_id == call.id)),
            Part::ToolResult(r) => before
                .last()
                .is_some_and(|prior| prior.tool_calls().any(|c| c.id == r.call_id)),
            _ => true,
        });
    }
    items.retain(|item| !item.is_blank());
    items
}

impl Block {
    fn new(items: Vec<Item>) -> Arc<Self> {
        let mut roles = items
            .iter()
            .filter(|item| !item.is_blank())
            .map(|item| item.role);
        let edges = roles
            .next()
            .map(|first| (first, roles.next_back().unwrap_or(first)));
        let weight = size_of::<Self>() + items.iter().map(Item::weight).sum::<usize>();
        Arc::new(Self {
            items,
            edges,
            weight,
            encodings: Encodings::default(),
        })
    }
}

impl From<Vec<Item>> for History {
    fn from(items: Vec<Item>) -> Self {
        Self {
            base: (!items.is_empty()).then(|| Arc::new(vec![Block::new(items)])),
            tail: Vec::new(),
        }
    }
}

impl<const N: usize> From<[Item; N]> for History {
    fn from(items: [Item; N]) -> Self {
        Vec::from(items).into()
    }
}

impl From<&History> for History {
    fn from(history: &History) -> Self {
        history.clone()
    }
}

impl FromIterator<Item> for History {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for History {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for History {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<Item>::deserialize(deserializer).map(Self::from)
    }
}
