//! A history's wire form, joined from pieces that were encoded before.

use bytes::Bytes;

use super::Target;
use crate::history::Block;
use crate::{History, Item, Part, Result};

impl History {
    /// For engines: hands `sink` the wire form of the history, in pieces, calling `encode` only for
    /// items that were not yet encoded for `target`.
    ///
    /// Blank items are left out and neighbours of one role are merged, since some servers demand
    /// alternation.
    ///
    /// # Errors
    /// The first error of `encode`.
    pub fn encode(
        &self,
        target: &Target,
        mut encode: impl FnMut(&Item, &mut Vec<u8>) -> Result<()>,
        mut sink: impl FnMut(&Bytes),
    ) -> Result<()> {
        // Blocks that meet in one role are encoded together, and that is not kept.
        let mut send = |first: &Block, joined: &[&Block]| {
            let size = first.memory_size;
            if joined.is_empty() {
                let encode_block = || encode_merged(first.items.iter(), size, &mut encode);
                first.encodings.with(|kept| {
                    kept.get_or_encode(target.key(), encode_block)
                        .map(|bytes| sink(&bytes))
                })?;
            } else {
                let items = first
                    .items
                    .iter()
                    .chain(joined.iter().flat_map(|block| &block.items));
                sink(&encode_merged(items, size, &mut encode)?.into());
            }
            Ok(())
        };
        let mut first = None;
        let mut joined = Vec::new();
        let mut last_role = None;
        for slice in self.slices() {
            for block in slice {
                let Some(edges) = block.edges else {
                    continue;
                };
                if last_role.replace(edges.last) == Some(edges.first) {
                    joined.push(&**block);
                } else if let Some(finished) = first.replace(&**block) {
                    send(finished, &joined)?;
                    joined.clear();
                }
            }
        }
        first.map_or(Ok(()), |last| send(last, &joined))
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

/// Joins two items of one role. Only the later one keeps its provider data, since an item has one
/// origin.
fn merge(mut earlier: Item, later: &Item) -> Item {
    earlier.parts.retain_mut(|part| match part {
        Part::Reasoning { .. } | Part::HostedCall { .. } | Part::Citation(_) => false,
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
        .take_while(|part| matches!(part, Part::Reasoning { .. } | Part::HostedCall { .. }))
        .count();
    let (reasoning, rest) = later.parts.split_at(opening);
    earlier.parts.splice(..0, reasoning.iter().cloned());
    earlier.parts.extend_from_slice(rest);
    Item {
        origin: later.origin.clone(),
        ..earlier
    }
}
