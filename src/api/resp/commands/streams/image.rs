//! A whole stream that is put together in memory, to be stored afterwards.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::group::{Consumer, Pending, Progress, key_of_consumer, key_of_group, pending_pairs};
use super::id::Id;
use super::stream::{Summary, encode, entry_pair};

#[derive(Default)]
pub struct Image(BTreeMap<Bytes, Option<Bytes>>);

impl Image {
    pub fn add_entry(&mut self, id: Id, fields: &[Bytes]) {
        self.0.extend([entry_pair(id, fields)]);
    }

    pub fn add_group(&mut self, group: &[u8], progress: Progress) {
        self.0.insert(key_of_group(group), encode(&progress));
    }

    pub fn add_consumer(&mut self, group: &[u8], name: &[u8], consumer: Consumer) {
        self.0
            .insert(key_of_consumer(group, name), encode(&consumer));
    }

    pub fn add_pending(&mut self, group: &[u8], id: Id, pending: &Pending) {
        self.0.extend(pending_pairs(group, id, pending));
    }

    /// In order of key.
    pub fn into_pairs(self, summary: Summary) -> Vec<(Bytes, Bytes)> {
        let pairs = self.0.into_iter().chain([summary.pair()]);
        pairs
            .filter_map(|(key, value)| Some((key, value?)))
            .collect()
    }
}
