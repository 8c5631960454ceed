//! Deleting records by a tombstone for each.
//!
//! A delete that failed may have left its tombstones on one replica alone. A read that asks that one and another
//! that never had the records finds nothing live, though a third still has them. So a delete must read
//! tombstones too, and write again those that may be on too few replicas.

use std::collections::BTreeMap;

use super::key::{Key, RECORDS_PER_PAGE};
use crate::Error;
use crate::version::{Address, CausalContext, Edit, Record, Version};

/// Deletes the chosen versions of all records that begin with `prefix`, a page at a time.
///
/// The last edits are returned unwritten, for the caller to write with its own.
pub(super) async fn delete_range(
    key: &Key<'_>,
    prefix: &Address,
    is_chosen: impl Fn(&Version) -> bool,
) -> Result<Vec<Edit>, Error> {
    let choose = |records, _: &Record| deletes_of(records, &is_chosen);
    delete_range_beside(key, prefix, None, choose).await
}

/// As [`delete_range`], where `choose` makes the edits from a page's records, and from what was at
/// the address `beside` at the same moment.
///
/// Tombstones pile up while a member is away, and in a history they lie below the live records. So this
/// reads downwards, and skips them once the replicas have agreed on a whole page of nothing else.
pub(super) async fn delete_range_beside(
    key: &Key<'_>,
    prefix: &Address,
    beside: Option<&Address>,
    choose: impl Fn(BTreeMap<Address, Record>, &Record) -> Vec<Edit>,
) -> Result<Vec<Edit>, Error> {
    let points = Vec::from_iter(beside.cloned());
    let mut pages = key.pages_of(prefix, None).reversed().with_points(points);
    let mut edits = Vec::new();
    while let Some(mut page) = pages.next().await? {
        let other = beside.map(|it| page.take(it)).unwrap_or_default();
        if page.is_unanimous && key.scope().reads_from_write_quorum() {
            page.records.retain(|_, record| !record.is_tombstone());
            if page.records.is_empty() {
                pages.skip_dead_records();
            }
        }

        let more = choose(page.records, &other);
        if !edits.is_empty() && edits.len() + more.len() > RECORDS_PER_PAGE {
            key.write(std::mem::take(&mut edits), None, &page.responsive)
                .await?;
        }
        edits.extend(more);
    }
    Ok(edits)
}

/// The edits that delete the chosen versions of these records.
pub(super) fn deletes_of(
    records: impl IntoIterator<Item = (Address, Record)>,
    is_chosen: impl Fn(&Version) -> bool,
) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (address, record) in records {
        // A tombstone is written again, since it may be on fewer than W replicas.
        if record.is_tombstone() || record.versions().iter().any(&is_chosen) {
            let context = CausalContext::of_chosen_only(&record, &is_chosen);
            edits.push(Edit::delete(address, context));
        }
    }
    edits
}
