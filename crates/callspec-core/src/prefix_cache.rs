//! Folding many histories that start alike, at the cost of only what is new in each.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use crate::history::{Block, Run};
use crate::{History, Item};

/// For runners: the state of one fold, such as a hash, after each start of a history that it has
/// seen. It keeps no item alive.
pub struct PrefixCache<S> {
    /// A tree, in which the path to a node is the start of a history.
    nodes: Vec<Node<S>>,
    newest_root: Option<usize>,
    /// By the node that a shared run of blocks follows, and the run's address.
    shortcuts: HashMap<(Option<usize>, usize), Shortcut>,
}

/// Leads past a whole run of blocks in one step.
struct Shortcut {
    /// Keeps the address from being used again.
    _run: Weak<[Arc<Block>]>,
    end: Option<usize>,
}

struct Node<S> {
    /// Even a weak pointer keeps the address from being used again.
    block: Weak<Block>,
    state: S,
    newest_child: Option<usize>,
    older_sibling: Option<usize>,
}

impl<S: Clone + Default> PrefixCache<S> {
    /// Applies `step` to each item of `history`. It must be the same function every time.
    pub fn fold(&mut self, history: &History, mut step: impl FnMut(&mut S, &Item)) -> S {
        let (base, runs, tail) = history.parts();
        let mut node = self.walk(None, base, &mut step);
        for run in runs {
            node = self.skip(node, run, &mut step);
        }
        node = self.walk(node, tail, &mut step);
        self.state_at(node)
    }

    fn walk(
        &mut self,
        mut node: Option<usize>,
        blocks: &[Arc<Block>],
        step: &mut impl FnMut(&mut S, &Item),
    ) -> Option<usize> {
        for block in blocks {
            let known = self.find_child(node, block);
            node = Some(known.unwrap_or_else(|| self.add_child(node, block, step)));
        }
        node
    }

    /// As [`walk`](PrefixCache::walk), but only the first time.
    fn skip(
        &mut self,
        node: Option<usize>,
        run: &Run,
        step: &mut impl FnMut(&mut S, &Item),
    ) -> Option<usize> {
        let key = (node, Arc::as_ptr(run).addr());
        if let Some(shortcut) = self.shortcuts.get(&key) {
            return shortcut.end;
        }
        let end = self.walk(node, run, step);
        let _run = Arc::downgrade(run);
        self.shortcuts.insert(key, Shortcut { _run, end });
        end
    }

    fn find_child(&mut self, parent: Option<usize>, block: &Arc<Block>) -> Option<usize> {
        let newest = *self.newest_child(parent);
        std::iter::successors(newest, |&index| self.nodes[index].older_sibling)
            .find(|&index| self.nodes[index].block.as_ptr() == Arc::as_ptr(block))
    }

    fn add_child(
        &mut self,
        parent: Option<usize>,
        block: &Arc<Block>,
        step: &mut impl FnMut(&mut S, &Item),
    ) -> usize {
        let mut state = self.state_at(parent);
        for item in &block.items {
            step(&mut state, item);
        }
        let index = self.nodes.len();
        let older_sibling = self.newest_child(parent).replace(index);
        self.nodes.push(Node {
            block: Arc::downgrade(block),
            state,
            newest_child: None,
            older_sibling,
        });
        index
    }

    fn newest_child(&mut self, parent: Option<usize>) -> &mut Option<usize> {
        match parent {
            Some(index) => &mut self.nodes[index].newest_child,
            None => &mut self.newest_root,
        }
    }

    fn state_at(&self, node: Option<usize>) -> S {
        node.map(|index| self.nodes[index].state.clone())
            .unwrap_or_default()
    }
}

impl<S> Default for PrefixCache<S> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            newest_root: None,
            shortcuts: HashMap::new(),
        }
    }
}

impl<S> fmt::Debug for PrefixCache<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrefixCache").finish_non_exhaustive()
    }
}
