//! The copy of a namespace that a follower of its feed keeps.

use std::collections::BTreeMap;

use bytes::Bytes;
use ringkv::{Entry, FeedPage, Item, Type};

use crate::downloads::identity_of;

/// The types of each key, with the siblings of a plain value.
pub type Content = BTreeMap<Bytes, Vec<(Type, Vec<Bytes>)>>;

#[derive(Default)]
pub struct Follower {
    /// `None` until it has scanned the namespace, and after it has lost track.
    pub cursor: Option<String>,
    pub copy: Content,
}

impl Follower {
    pub fn apply(&mut self, page: FeedPage) {
        for item in &page.items {
            self.copy.remove(&item.key);
        }
        for item in page.items {
            if let Some(holds) = item.holds {
                add(&mut self.copy, item.key, holds, item.entries);
            }
        }
        self.cursor = Some(page.cursor);
    }
}

pub fn add_scanned(content: &mut Content, items: Vec<Item>) {
    for item in items {
        add(content, item.name, item.holds, item.entries);
    }
}

fn add(content: &mut Content, key: Bytes, holds: Type, entries: Vec<Entry>) {
    let values = entries.iter().map(|it| identity_of(&it.value)).collect();
    content.entry(key).or_default().push((holds, values));
}
