//! What each step of a block has seen of the elements of a hash or set.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::protocol::{Item, Selection};

#[derive(Clone)]
pub enum Seen {
    Unread,
    Absent,
    Present(Item),
}

/// An element is read once, and again only after the block itself has written it.
#[derive(Default)]
pub struct SeenElements {
    /// For each element, what it is from each step on.
    states: BTreeMap<Bytes, BTreeMap<usize, Seen>>,
    /// Whether all elements have been listed, so that any other name is absent.
    is_listed: bool,
}

impl SeenElements {
    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn get(&self, name: &Bytes, step: usize) -> &Seen {
        let states = self.states.get(name);
        match states.and_then(|states| states.range(..=step).next_back()) {
            Some((_, seen)) => seen,
            None if self.is_listed => &Seen::Absent,
            None => &Seen::Unread,
        }
    }

    /// Fills in or corrects what `step` sees, and so what all steps see since the last write.
    pub fn set(&mut self, name: Bytes, step: usize, item: Option<Item>) {
        let states = self.states.entry(name).or_default();
        let since = states.range(..=step).next_back().map_or(0, |(&at, _)| at);
        states.insert(since, item.map_or(Seen::Absent, Seen::Present));
    }

    /// Notes that `step` has written the element, which later steps then see as `seen`.
    pub fn change(&mut self, name: Bytes, step: usize, seen: Seen) {
        self.states.entry(name).or_default().insert(step + 1, seen);
    }

    /// Takes from a listing of all elements what has not been read before.
    pub fn fill(&mut self, listing: Vec<Item>, step: usize) {
        for item in listing {
            if matches!(self.get(&item.name, step), Seen::Unread) {
                self.set(item.name.clone(), step, Some(item));
            }
        }
        for name in self.unread(step) {
            self.set(name, step, None);
        }
        self.is_listed = true;
    }

    /// The elements that the block has written, and not read since.
    pub fn unread(&self, step: usize) -> Vec<Bytes> {
        let names = self.states.keys();
        let unread = names.filter(|name| matches!(self.get(name, step), Seen::Unread));
        unread.cloned().collect()
    }

    /// All that `selection` covers, whatever its limit.
    pub fn select(&self, selection: &Selection, step: usize) -> Vec<Item> {
        let is_selected = |name: &&Bytes| {
            name.starts_with(&selection.prefix)
                && **name >= selection.start
                && (selection.end.is_empty() || **name < selection.end)
        };
        let mut items = Vec::new();
        for name in self.states.keys().filter(is_selected) {
            if let Seen::Present(item) = self.get(name, step) {
                items.push(item.clone());
            }
        }
        if selection.reverse {
            items.reverse();
        }
        items
    }
}
