//! The entries of a record, and the writes that keep them when it changes.

use bytes::Bytes;

use crate::document::entry::{self, Source};
use crate::document::{Content, Json};
use crate::protocol::NamespaceId;
use crate::replica::change::Change;
use crate::replica::indexes::local::{LocalIndex, LocalIndexes};
use crate::storage::Write;
use crate::storage::format::{self, RecordSet};
use crate::version::{Address, Kind, Node, Payload, Record, Role, Tree, TreeRoots, Version};

/// The entries of one record in each of some indexes, sorted.
type Entries = Vec<Vec<Vec<u8>>>;

/// What must be staged together with these changes.
#[inline(never)]
pub(in crate::replica) fn entry_writes(
    indexes: &LocalIndexes,
    record_set: RecordSet,
    namespace: NamespaceId,
    changes: &[Change],
) -> Vec<Write> {
    let mut writes = Vec::new();
    for change in changes {
        let Change {
            address,
            before,
            after,
        } = *change;
        let concerned = Vec::from_iter(
            indexes
                .kept(namespace)
                .filter(|it| may_have_entries(it, address)),
        );
        if concerned.is_empty() || payloads(before).eq(payloads(after)) {
            continue;
        }
        let old = entries_of(&concerned, address, before);
        let new = entries_of(&concerned, address, after);
        for ((local, old), new) in concerned.iter().zip(old).zip(new) {
            let removed = old.iter().filter(|it| new.binary_search(it).is_err());
            writes.extend(removed.map(|it| (entry_key(record_set, local, it), None)));
            let added = new.iter().filter(|it| old.binary_search(it).is_err());
            writes.extend(added.map(|it| entry_write(record_set, local, it)));
        }
    }
    writes
}

/// The writes that enter a stored record in one index.
pub fn first_writes(
    local: &LocalIndex,
    record_set: RecordSet,
    address: &Address,
    record: &Record,
) -> Vec<Write> {
    if !may_have_entries(local, address) {
        return Vec::new();
    }
    let entries = entries_of(&[local], address, record);
    entries
        .iter()
        .flatten()
        .map(|it| entry_write(record_set, local, it))
        .collect()
}

pub(super) fn entry_key(record_set: RecordSet, local: &LocalIndex, entry: &[u8]) -> Bytes {
    format::entry_key(record_set, local.namespace, local.id, entry)
}

fn entry_write(record_set: RecordSet, local: &LocalIndex, entry: &[u8]) -> Write {
    (entry_key(record_set, local, entry), Some(Bytes::new()))
}

fn may_have_entries(local: &LocalIndex, address: &Address) -> bool {
    let is_read = address.is(Kind::Head)
        || (address.is(Kind::Field) && local.index.field() == Some(&address.name()))
        || (address.is(Kind::TreeNode) && local.has_trees);
    is_read && local.index.covers(&address.key())
}

fn payloads(record: &Record) -> impl Iterator<Item = &Payload> {
    let versions = record.versions().iter();
    let documents =
        versions.filter(|it| it.is_content() && matches!(it.role(), Role::Value | Role::MapTree));
    documents.map(|it| &it.payload)
}

/// Each version is parsed once, for all of the indexes. One that cannot be decoded has no entries.
fn entries_of(indexes: &[&LocalIndex], address: &Address, record: &Record) -> Entries {
    let (key, name) = (address.key(), address.name());
    let mut entries = vec![Vec::new(); indexes.len()];
    let mut add = |content: Content, source: Source| {
        for (local, entries) in indexes.iter().zip(&mut entries) {
            entry::add_entries(&local.index, &key, &content, source, entries);
        }
    };

    for payload in payloads(record) {
        if address.is(Kind::TreeNode) || payload.attributes.role == Role::MapTree {
            let fields = fields_in_tree(indexes, payload).unwrap_or_default();
            add(
                Content::Fields(fields.iter().map(|(name, bytes)| (name, bytes)).collect()),
                Source::Map { record: &name },
            );
        } else if let Ok(bytes) = payload.decompressed() {
            if address.is(Kind::Field) {
                add(
                    Content::Fields(vec![(&name, &bytes)]),
                    Source::Map { record: b"" },
                );
            } else {
                add(
                    Content::Value(Json::parse(&bytes)),
                    Source::Value { size: bytes.len() },
                );
            }
        }
    }
    for entries in &mut entries {
        entries.sort_unstable();
        entries.dedup();
    }
    entries
}

/// The indexed fields in a leaf of a transactional map. A node does not say whose it is, so a set's member can pass for
/// a field.
fn fields_in_tree(indexes: &[&LocalIndex], payload: &Payload) -> Option<Vec<(Bytes, Bytes)>> {
    let node = match payload.attributes.role {
        Role::MapTree => TreeRoots::decode(payload).ok()?.root(Tree::Main).clone(),
        _ => Node::decode(payload).ok()?.into(),
    };
    let Node::Leaf(pairs) = &*node else {
        return None;
    };
    let indexed = pairs
        .iter()
        .filter(|pair| indexes.iter().any(|it| it.index.field() == Some(&pair.key)));
    let fields = indexed.filter_map(|pair| {
        let version: Version = rmp_serde::from_slice(&pair.value).ok()?;
        Some((pair.key.clone(), version.payload.decompressed().ok()?))
    });
    Some(fields.collect())
}
