//! The matches with the lowest ranks so far, as many as fit in a page.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::order::Rank;
use crate::protocol::Item;
use crate::types::pager::MAX_PAGE_BYTES;

pub(super) struct Shortlist {
    items: BTreeMap<Rank, Item>,
    keys: BTreeSet<Bytes>,
    limit: usize,
    bytes: usize,
    has_overflowed: bool,
}

impl Shortlist {
    pub fn new(limit: usize) -> Self {
        Self {
            items: BTreeMap::new(),
            keys: BTreeSet::new(),
            limit,
            bytes: 0,
            has_overflowed: false,
        }
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.keys.contains(key)
    }

    pub fn add(&mut self, rank: Rank, item: Item) {
        if self.last_if_full().is_some_and(|last| rank > *last)
            || !self.keys.insert(item.name.clone())
        {
            return;
        }
        self.bytes += size_of(&item);
        self.items.insert(rank, item);

        // A page ends with the item that takes it to its size.
        loop {
            let is_too_long = self.items.len() > self.limit;
            let last = self.items.last_entry();
            let Some(last) =
                last.filter(|it| is_too_long || self.bytes - size_of(it.get()) >= MAX_PAGE_BYTES)
            else {
                return;
            };
            let item = last.remove();
            self.bytes -= size_of(&item);
            self.keys.remove(&item.name);
            self.has_overflowed = true;
        }
    }

    /// The rank of its last item, if a later match has found no room.
    pub fn last_if_full(&self) -> Option<&Rank> {
        self.items
            .keys()
            .next_back()
            .filter(|_| self.has_overflowed)
    }

    pub fn into_items(self, up_to: &Rank) -> Vec<Item> {
        let items = self.items.into_iter().take_while(|(rank, _)| rank <= up_to);
        items.map(|(_, item)| item).collect()
    }
}

fn size_of(item: &Item) -> usize {
    item.name.len()
        + item
            .entries
            .iter()
            .map(|it| it.value.bytes.len())
            .sum::<usize>()
}
