//! What a person sees of a turn, in no protocol's terms.
//!
//! # How it works
//!
//! A [`Narrator`] follows a turn's events and keeps a [`Transcript`]: a list of [`Part`]s. A front end
//! asks which parts have changed, compares each with what its client has been sent, and sends the
//! difference. A reply that is sent live, replayed or read from the store thus looks the same.
//!
//! # What must stay true
//!
//! - A part keeps its index, also when it is removed.
//! - A [`Content::Text`] or [`Content::Reasoning`] only ever grows.
//! - What the person may not see of a tool never gets into a part.

mod ending;
mod fields;
mod narrator;
mod part;
mod tools;

use std::collections::BTreeSet;

pub use narrator::{Narrator, ShowsTool};
pub use part::{Content, Part, Request, RequestKind, State, Tool};

/// The parts of one turn, in the order in which they first appeared.
#[derive(Debug, Default)]
pub struct Transcript {
    parts: Vec<Part>,
    changed: BTreeSet<usize>,
    next_id: u32,
}

impl Transcript {
    /// One that starts with `parts`, all of which count as changed.
    pub fn new(parts: Vec<Part>) -> Self {
        Self {
            changed: (0..parts.len()).collect(),
            next_id: parts
                .iter()
                .map(|part| part.id + 1)
                .max()
                .unwrap_or_default(),
            parts,
        }
    }

    /// All its parts.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The index of the next part that has changed since it was last given, from the first to the
    /// last.
    pub fn next_change(&mut self) -> Option<usize> {
        self.changed.pop_first()
    }

    /// The parts that a thread keeps.
    pub(crate) fn public_parts(&self) -> Vec<Part> {
        self.parts
            .iter()
            .filter(|part| part.is_public())
            .cloned()
            .collect()
    }

    /// Makes its public parts the `stored` ones, with as few changes as it can.
    pub(crate) fn adopt(&mut self, stored: &[Part]) {
        let mut stored = stored.iter().peekable();
        for index in 0..self.parts.len() {
            let own = &self.parts[index];
            if own.is_public() {
                match stored.next_if(|later| own.leads_to(later)) {
                    Some(later) => self.edit(index).clone_from(later),
                    None => self.set_state(index, State::Removed),
                }
            }
        }
        for part in stored {
            self.changed.insert(self.parts.len());
            self.parts.push(part.clone());
        }
    }

    fn add(&mut self, content: Content, group: Option<usize>) -> usize {
        let index = self.parts.len();
        self.parts.push(Part {
            id: self.next_id,
            content,
            state: State::Running,
            group,
            is_replayed: false,
        });
        self.next_id += 1;
        self.changed.insert(index);
        index
    }

    fn edit(&mut self, index: usize) -> &mut Part {
        self.changed.insert(index);
        &mut self.parts[index]
    }

    /// What is removed stays so.
    fn set_state(&mut self, index: usize, state: State) {
        if ![state, State::Removed].contains(&self.parts[index].state) {
            self.edit(index).state = state;
        }
    }

    fn append(&mut self, index: usize, more: &str) {
        if let Content::Text(text)
        | Content::Reasoning(text)
        | Content::ScratchReasoning(text)
        | Content::Call { scratch: text, .. } = &mut self.edit(index).content
        {
            text.push_str(more);
        }
    }

    fn edit_tool(&mut self, index: usize, change: impl FnOnce(&mut Tool)) {
        if let Content::Tool(tool) = &mut self.edit(index).content {
            change(tool);
        }
    }

    fn text(&self, index: usize) -> Option<&str> {
        match &self.parts[index].content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }
}
