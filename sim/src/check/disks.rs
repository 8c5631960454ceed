//! Promise 5: whether the disks agree.

use std::collections::BTreeMap;

use ringkv::internal::StoredRecord;

use super::Agreed;
use crate::violation::{Promise, Violation};
use crate::world::Tag;

/// For each key, the nodes that have a record of it, in order of name.
pub type Holdings = BTreeMap<String, BTreeMap<String, StoredRecord>>;

const HEAD: u8 = 0;
const FIELD: u8 = 1;
const NODE: u8 = 4;
const DEBRIS: u8 = 5;
const FLOOR: u8 = 6;
const DROPPED: &str = "(dropped)/";

/// A value's or field's key as scripts write it. A shard's floor is no data, and has none.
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
        FLOOR => None,
        kind => Some(format!("{key}#{kind}:{}", record.name.escape_ascii())),
    }
}

/// A record that must go in time, and what it is.
pub fn litter(holdings: &Holdings) -> Option<(String, &'static str)> {
    let mut copies = holdings
        .iter()
        .flat_map(|(key, copies)| copies.values().map(move |copy| (key, copy)));
    copies.find_map(|(key, copy)| {
        let is_orphan = || !holdings.contains_key(key.split('#').next().unwrap_or_default());
        let what = match copy.kind {
            _ if copy.versions == 0 => "tombstone",
            _ if copy.has_proposal => "proposal",
            _ if key.starts_with(DROPPED) => "record",
            DEBRIS => "debris",
            NODE if is_orphan() => "node",
            _ => return None,
        };
        Some((key.clone(), what))
    })
}

/// Each key must have the same record on just as many disks as it has homes.
pub fn agreed_values(holdings: &Holdings, homes: usize) -> Result<Agreed, Violation> {
    let mut agreed = Agreed::new();
    for (key, copies) in holdings {
        let Some(first) = copies.values().next() else {
            continue;
        };
        if copies.len() != homes || copies.values().any(|copy| copy != first) {
            let held: Vec<_> = copies
                .iter()
                .map(|(node, copy)| format!("{node} has {}", describe(copy)))
                .collect();
            let detail = format!(
                "{key} should be the same on {homes} disks, but {}",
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
        "{values} ({} clock entries, digest {:04x})",
        copy.clock_entries, copy.digest as u16
    )
}
