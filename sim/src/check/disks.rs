//! Promise 5: whether the disks agree.

use std::collections::BTreeMap;

use ringkv::internal::StoredRecord;

use crate::violation::{Promise, Violation};
use crate::world::Tag;

/// Every copy of every record: by the record's name, and then by the name of the node that has it.
pub type DiskContents = BTreeMap<String, BTreeMap<String, StoredRecord>>;

/// The live values of each key, once all of its replicas agree.
pub type Agreed = BTreeMap<String, Vec<Tag>>;

// The kinds of record, by the first byte of their address.
const HEAD: u8 = 0;
const FIELD: u8 = 1;
const TREE_NODE: u8 = 4;
const ORPHANED_TREE: u8 = 5;
const BALLOT_FLOOR: u8 = 6;
const ANSWER: u8 = 8;
/// Stands for the name of a namespace that the cluster config no longer has.
const DROPPED: &str = "(dropped)/";

/// A record's name. For a value or a field it is the key as scripts write it. A shard's ballot
/// floor is not data, and has none.
pub fn name_of(record: &StoredRecord, namespaces: &BTreeMap<u32, String>) -> Option<String> {
    let namespace = namespaces
        .get(&record.namespace)
        .map_or(DROPPED.into(), |name| format!("{name}/"));
    let key = format!(
        "{}{}",
        namespace.trim_start_matches("default/"),
        String::from_utf8_lossy(&record.key)
    );
    match record.kind {
        HEAD => Some(key),
        FIELD => Some(format!("{key}:{}", String::from_utf8_lossy(&record.name))),
        BALLOT_FLOOR => None,
        kind => Some(format!("{key}#{kind}:{}", record.name.escape_ascii())),
    }
}

/// Whether it is a part of a list or sorted set, and not deleted.
pub fn is_live_tree_node(record: &StoredRecord) -> bool {
    record.kind == TREE_NODE && record.versions > 0
}

/// A violation that names some record which garbage collection has yet to remove, if there is one.
pub fn leftover_garbage(contents: &DiskContents) -> Option<Violation> {
    for (name, copies) in contents {
        let key = name.split('#').next().unwrap_or_default();
        for copy in copies.values() {
            let what = if copy.versions == 0 {
                "tombstone"
            } else if copy.has_proposal {
                "proposal"
            } else if name.starts_with(DROPPED) {
                "record"
            } else if copy.kind == ORPHANED_TREE {
                "orphaned tree"
            } else if copy.kind == TREE_NODE && !contents.contains_key(key) {
                "node"
            } else {
                continue;
            };
            let detail = format!("the {what} of {name} has not been reaped");
            return Some(Promise::Converges.broken_at(name, detail));
        }
    }
    None
}

/// The values of each key, provided that each record is the same on exactly `replicas` disks, and that
/// they have erased what range tombstones hide.
pub fn agreed_values(contents: &DiskContents, replicas: usize) -> Result<Agreed, Violation> {
    let mut agreed = Agreed::new();
    for (key, copies) in contents {
        let Some(first) = copies.values().next() else {
            continue;
        };
        if differ(copies, replicas) {
            let held: Vec<_> = copies
                .iter()
                .map(|(node, copy)| format!("{node} has {}", describe(copy)))
                .collect();
            let detail = format!(
                "{key} should be the same on {replicas} disks, but {}",
                held.join("; ")
            );
            return Err(Promise::Converges.broken_at(key, detail));
        }
        agreed.insert(
            key.clone(),
            first.values.iter().map(|value| Tag::of(value)).collect(),
        );
    }
    Ok(agreed)
}

/// How many records are not the same on exactly `replicas` disks.
pub fn count_differing(contents: &DiskContents, replicas: usize) -> usize {
    contents
        .values()
        .filter(|copies| differ(copies, replicas))
        .count()
}

fn differ(copies: &BTreeMap<String, StoredRecord>, replicas: usize) -> bool {
    let first = copies.values().next();
    copies.len() != replicas
        || copies
            .values()
            .any(|copy| Some(copy) != first || copy.is_doomed)
}

fn describe(copy: &StoredRecord) -> String {
    let values: Vec<_> = copy
        .values
        .iter()
        .map(|value| Tag::of(value).to_string())
        .collect();
    let values = if values.is_empty() {
        "a tombstone".into()
    } else {
        values.join(" ")
    };
    format!(
        "{values}{} ({} clock entries, digest {:04x})",
        if copy.is_doomed { ", not erased" } else { "" },
        copy.clock_entries,
        copy.digest as u16
    )
}

/// Whether the record holds the answer to an idempotency key, or its reservation.
pub fn is_kept_answer(record: &StoredRecord) -> bool {
    record.kind == ANSWER && record.versions > 0
}
