use std::borrow::Cow;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::encodings::{Encodings, ItemEncodings};
use crate::{EffectNote, Item, Part, Role};

/// A list of [`Item`]s that is cheap to clone and remembers its wire forms.
///
/// Keep one and pass clones to [`Call::history`](crate::Call::history): it is then encoded once,
/// however many calls carry it.
///
/// ```
/// # use callspec::prelude::*;
/// let mut history = History::from([Item::user("Hi"), Item::assistant("Hello.")]);
/// let before = history.clone();
/// history.push(Item::user("Bye"));
/// assert_eq!((before.len(), history.len()), (2, 3));
/// ```
#[derive(Clone, Default)]
pub struct History(Option<Arc<Blocks>>);

/// A history's blocks, in three parts, so that adding to a shared one copies little.
#[derive(Clone, Default)]
struct Blocks {
    /// The long, settled start.
    base: Option<Arc<Vec<Arc<Block>>>>,
    /// What was added since.
    runs: Vec<Run>,
    /// The newest blocks, which are too few for a run.
    tail: Vec<Arc<Block>>,
    of_base: Contents,
    /// Of the runs and the tail.
    of_rest: Contents,
}

/// Neighbouring blocks that histories share.
pub(crate) type Run = Arc<[Arc<Block>]>;

/// What has to be known before each request, so that the items need not be searched.
#[derive(Clone, Copy, Default)]
struct Contents {
    items: usize,
    tokens: u64,
    media_bytes: u64,
    notes: usize,
}

const BLOCKS_PER_RUN: usize = 32;

/// Items that were added together and are encoded together. Never empty.
pub(crate) struct Block {
    pub(crate) items: Vec<Item>,
    /// `None` if all its items are blank.
    pub(crate) edges: Option<Edges>,
    contents: Contents,
    pub(crate) memory_size: usize,
    pub(crate) encodings: ItemEncodings,
    /// Of each item, once a checkpoint has needed them.
    digests: OnceLock<Box<[u64]>>,
}

/// The roles of the first and the last item of a block that are sent.
#[derive(Clone, Copy)]
pub(crate) struct Edges {
    pub(crate) first: Role,
    pub(crate) last: Role,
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
        self.contents().items
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an item. Clones are not affected.
    pub fn push(&mut self, item: Item) {
        self.push_block(vec![item]);
    }

    /// Adds a reply and the results of its calls, which are always sent together.
    pub(crate) fn push_round(&mut self, reply: Item, results: Item) {
        self.push_block(vec![reply, results]);
    }

    fn push_block(&mut self, items: Vec<Item>) {
        let block = Block::new(items);
        let blocks = self.edit();
        blocks.of_rest.add(block.contents);
        blocks.tail.push(block);
        blocks.share_long_tail();
    }

    /// Adds the items of `other`, sharing them.
    pub fn append(&mut self, other: &History) {
        let Some(added) = &other.0 else {
            return;
        };
        let blocks = self.edit();
        blocks.of_rest.add(other.contents());
        blocks.tail.extend_from_slice(added.base());
        if !added.runs.is_empty() {
            blocks.share_tail();
            blocks.runs.extend_from_slice(&added.runs);
        }
        blocks.tail.extend_from_slice(&added.tail);
        blocks.share_long_tail();
    }

    /// Removes the oldest `count` items, or all if there are fewer. The rest keep their encodings,
    /// and adding to a clone of them then copies nothing.
    pub fn drop_oldest(&mut self, mut count: usize) {
        let all = self.edit();
        all.of_base.add(std::mem::take(&mut all.of_rest));
        let base = Arc::make_mut(all.base.get_or_insert_default());
        for run in all.runs.drain(..) {
            base.extend_from_slice(&run);
        }
        base.append(&mut all.tail);
        let mut whole_blocks = 0;
        for block in base.iter_mut() {
            if block.items.len() > count {
                if count > 0 {
                    all.of_base.subtract(block.contents);
                    *block = Block::new(block.items[count..].to_vec());
                    all.of_base.add(block.contents);
                }
                break;
            }
            all.of_base.subtract(block.contents);
            count -= block.items.len();
            whole_blocks += 1;
        }
        base.drain(..whole_blocks);
    }

    /// The items in `range`, as far as there are any. They keep their encodings.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> History {
        let mut kept = Vec::new();
        let mut start = 0;
        for block in self.blocks() {
            let length = block.items.len();
            let from = range.start.saturating_sub(start);
            let to = range.end.saturating_sub(start).min(length);
            if from == 0 && to == length {
                kept.push(block.clone());
            } else if from < to {
                kept.push(Block::new(block.items[from..to].to_vec()));
            }
            start += length;
        }
        Self::from_blocks(kept)
    }

    /// The sum of its items' [estimates](Item::estimated_tokens). It takes no time.
    pub fn estimated_tokens(&self) -> u64 {
        self.contents().tokens
    }

    /// The sum of its items' [attachment bytes](Item::attachment_bytes). It takes no time.
    pub fn attachment_bytes(&self) -> u64 {
        self.contents().media_bytes
    }

    /// A digest of the first none, one, two and so on of its items.
    pub(crate) fn prefix_digests(&self) -> impl Iterator<Item = u64> {
        let of_items = self.blocks().flat_map(|block| block.digests());
        let of_prefixes = of_items.scan(DefaultHasher::new(), |hasher, digest| {
            digest.hash(hasher);
            Some(hasher.finish())
        });
        std::iter::once(0).chain(of_prefixes)
    }

    fn from_blocks(tail: Vec<Arc<Block>>) -> Self {
        let mut blocks = Blocks {
            of_rest: Contents::of(&tail),
            tail,
            ..Blocks::default()
        };
        blocks.share_long_tail();
        Self(Some(Arc::new(blocks)))
    }

    /// Keeps only the items that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(&Item) -> bool) {
        self.rewrite(|item| keep(item).then_some(Cow::Borrowed(item)));
    }

    /// Replaces each item for which `replacement` returns another.
    pub fn update(&mut self, mut replacement: impl FnMut(&Item) -> Option<Item>) {
        self.rewrite(|item| Some(replacement(item).map_or(Cow::Borrowed(item), Cow::Owned)));
    }

    /// Roughly how many bytes of memory it holds, its encodings included.
    pub fn memory_size(&self) -> usize {
        self.blocks()
            .map(|block| block.memory_size + block.encodings.with(Encodings::memory_size))
            .sum()
    }

    /// Frees the wire forms of its large items, for its clones too. They are made again if needed.
    pub fn release_encodings(&self) {
        for block in self.blocks() {
            block.encodings.release();
        }
    }

    /// Keeps, replaces or drops each item. Blocks in which nothing changes keep their encodings.
    fn rewrite(&mut self, mut rewrite: impl FnMut(&Item) -> Option<Cow<'_, Item>>) {
        let mut tail = Vec::new();
        for block in self.blocks() {
            let items: Vec<_> = block.items.iter().filter_map(&mut rewrite).collect();
            let is_unchanged = items.len() == block.items.len()
                && items.iter().all(|item| matches!(item, Cow::Borrowed(_)));
            if is_unchanged {
                tail.push(block.clone());
            } else if !items.is_empty() {
                tail.push(Block::new(items.into_iter().map(Cow::into_owned).collect()));
            }
        }
        *self = Self::from_blocks(tail);
    }

    /// Drops every tool call that is not directly followed by its result, every result without its
    /// call, and any item that is blank without them.
    pub(crate) fn drop_unpaired_tool_items(&mut self) {
        let original = self.clone();
        let mut previous_items = std::iter::once(None).chain(original.iter().map(Some));
        let mut next_items = original.iter().skip(1);
        self.rewrite(|item| {
            let previous = previous_items.next().flatten();
            let next = next_items.next();
            let is_paired = |part: &Part| match part {
                Part::ToolCall(call) => next.is_some_and(|next| {
                    next.tool_results().any(|result| result.call_id == call.id)
                }),
                Part::ToolResult(result) => previous.is_some_and(|previous| {
                    previous.tool_calls().any(|call| call.id == result.call_id)
                }),
                _ => true,
            };
            let mut item = Cow::Borrowed(item);
            if !item.parts.iter().all(is_paired) {
                item.to_mut().parts.retain(is_paired);
            }
            (!item.is_blank()).then_some(item)
        });
    }

    /// Turns each note into text.
    pub(crate) fn render_notes(&mut self, render_effects: impl Fn(&EffectNote) -> String) {
        if self.contents().notes == 0 {
            return;
        }
        let render = |part: &Part| match part {
            Part::Effects(note) => Part::text(render_effects(note)),
            Part::Summary(summary) => Part::text(summary.render()),
            other => other.clone(),
        };
        let render_item = |item: &Item| match item.role {
            Role::Note => Item::new(Role::User, item.parts.iter().map(render).collect()),
            _ => item.clone(),
        };
        let blocks = self.blocks().map(|block| match block.contents.notes {
            0 => block.clone(),
            _ => Block::new(block.items.iter().map(render_item).collect()),
        });
        *self = Self::from_blocks(blocks.collect());
    }

    /// What was added to the shared start: for a session's history, what this turn has added.
    pub(crate) fn unsettled(&self) -> History {
        Self(self.0.as_ref().map(|blocks| match blocks.base {
            None => blocks.clone(),
            Some(_) => Arc::new(Blocks {
                base: None,
                of_base: Contents::default(),
                ..Blocks::clone(blocks)
            }),
        }))
    }

    pub(crate) fn blocks(&self) -> impl DoubleEndedIterator<Item = &Arc<Block>> + Clone {
        self.slices().flatten()
    }

    /// The blocks, for loops that are hot enough to need plain slices.
    pub(crate) fn slices(&self) -> impl DoubleEndedIterator<Item = &[Arc<Block>]> + Clone {
        let (base, runs, tail) = self.parts();
        let runs = runs.iter().map(|run| &**run);
        std::iter::once(base).chain(runs).chain([tail])
    }

    /// The settled start, the runs and the tail.
    pub(crate) fn parts(&self) -> (&[Arc<Block>], &[Run], &[Arc<Block>]) {
        match &self.0 {
            Some(blocks) => (blocks.base(), &blocks.runs, &blocks.tail),
            None => (&[], &[], &[]),
        }
    }

    fn contents(&self) -> Contents {
        let Some(blocks) = &self.0 else {
            return Contents::default();
        };
        let mut all = blocks.of_base;
        all.add(blocks.of_rest);
        all
    }

    fn edit(&mut self) -> &mut Blocks {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl Blocks {
    fn base(&self) -> &[Arc<Block>] {
        self.base.as_deref().map(Vec::as_slice).unwrap_or_default()
    }

    fn share_long_tail(&mut self) {
        if self.tail.len() >= BLOCKS_PER_RUN {
            self.share_tail();
        }
    }

    fn share_tail(&mut self) {
        if !self.tail.is_empty() {
            self.runs.push(std::mem::take(&mut self.tail).into());
        }
    }
}

impl Contents {
    fn of(blocks: &[Arc<Block>]) -> Self {
        let mut all = Self::default();
        for block in blocks {
            all.add(block.contents);
        }
        all
    }

    fn of_item(item: &Item) -> Self {
        Self {
            items: 1,
            tokens: item.estimated_tokens(),
            media_bytes: item.attachment_bytes(),
            notes: (item.role == Role::Note).into(),
        }
    }

    fn add(&mut self, other: Self) {
        self.items += other.items;
        self.tokens += other.tokens;
        self.media_bytes += other.media_bytes;
        self.notes += other.notes;
    }

    fn subtract(&mut self, other: Self) {
        self.items -= other.items;
        self.tokens -= other.tokens;
        self.media_bytes -= other.media_bytes;
        self.notes -= other.notes;
    }
}

impl Block {
    fn digests(&self) -> &[u64] {
        let digest = |item| {
            let mut hasher = DefaultHasher::new();
            // Every item has a JSON form, which is the same in every process.
            hasher.write(&serde_json::to_vec(item).unwrap_or_default());
            hasher.finish()
        };
        self.digests
            .get_or_init(|| self.items.iter().map(digest).collect())
    }

    fn new(items: Vec<Item>) -> Arc<Self> {
        let mut edges: Option<Edges> = None;
        let mut contents = Contents::default();
        let mut memory_size = size_of::<Self>();
        for item in &items {
            if !item.is_blank() {
                edges = Some(Edges {
                    first: edges.map_or(item.role, |edges| edges.first),
                    last: item.role,
                });
            }
            contents.add(Contents::of_item(item));
            memory_size += item.memory_size();
        }
        Arc::new(Self {
            edges,
            contents,
            memory_size,
            encodings: ItemEncodings::for_size(memory_size),
            digests: OnceLock::new(),
            items,
        })
    }
}

impl From<Vec<Item>> for History {
    fn from(items: Vec<Item>) -> Self {
        if items.is_empty() {
            return Self::new();
        }
        let block = Block::new(items);
        Self(Some(Arc::new(Blocks {
            of_base: block.contents,
            base: Some(Arc::new(vec![block])),
            ..Blocks::default()
        })))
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
