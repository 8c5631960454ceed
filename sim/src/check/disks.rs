//! Promise 5: whether the disks agree.

use std::collections::BTreeMap;

use ringkv::internal::StoredRecord;

use super::Agreed;
use crate::violation::{Promise, Violation};
use crate::world::Tag;

/// For each key, the nodes that have a record of it, in order of name.
pub type Holdings = BTreeMap<String, BTreeMap<String, StoredRecord>>;

/// Each key must have the same record on just as many disks as it has homes.
pub fn agreed_values(holdings: &Holdings, homes: usize) -> Result<Agreed, Violation> {
    let mut agreed = Agreed::new();
    for (key, copies) in holdings {
        let Some(first) = copies.values().next() else { continue };
        if copies.len() != homes || copies.values().any(|copy| copy != first) {
            let held: Vec<_> =
                copies.iter().map(|(node, copy)| format!("{node} has {}", describe(copy))).collect();
            let detail = format!("{key} should be the same on {homes} disks, but {}", held.join("; "));
            return Err(Promise::Converges.broken_at(key, detail));
        }
        agreed.insert(key.clone(), first.values.iter().map(|value| Tag::of(value)).collect());
    }
    Ok(agreed)
}

fn describe(copy: &StoredRecord) -> String {
    let values: Vec<_> = copy.values.iter().map(|value| Tag::of(value).to_string()).collect();
    let values = if values.is_empty() { "a tombstone".into() } else { values.join(" ") };
    format!("{values} ({} clock entries, digest {:04x})", copy.clock_entries, copy.digest as u16)
}
