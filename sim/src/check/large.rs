//! Large values are whole, and their chunks last as long as their manifests, and no longer.

use std::collections::BTreeSet;

use ringkv::internal::StoredRecord;

use super::disks::DiskContents;
use crate::downloads::{Downloaded, Fetched, UNFINISHED};
use crate::history::History;
use crate::loss::key_of;
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict, Violation};

// The kinds of record, by the first byte of their address. Their names begin with the number of their upload.
const UPLOAD: u8 = 10;
const CHUNK: u8 = 11;

const DOWNLOAD: &str = "large value download";
const MANIFEST: &str = "manifest at rest";

/// `refused` has the media types of the uploads that were told `applied: no`.
pub fn judge(
    downloads: &[Downloaded],
    refused: &BTreeSet<String>,
    history: &History,
    tally: &mut Tally,
) -> Verdict {
    tally.expect([DOWNLOAD, MANIFEST]);
    for download in downloads {
        let Downloaded { op, media_type, .. } = download;
        let is_after_its_end = |earlier: &Downloaded| {
            earlier.result == Fetched::Gone
                && earlier.media_type == *media_type
                && earlier.op.ended.tick < op.began.tick
        };
        let fault = if download.result == Fetched::Wrong {
            "gave wrong bytes"
        } else if download.result == Fetched::Lost && excuse_for_chunks(history).is_none() {
            "finds a chunk lost"
        } else if media_type == UNFINISHED || refused.contains(media_type) {
            "shows an upload that was never finished"
        } else if downloads.iter().any(is_after_its_end)
            && !op.used_stand_in()
            && excuse_for_chunks(history).is_none()
        {
            "shows a value whose chunks were gone before"
        } else {
            if download.result == Fetched::Right {
                tally.count(DOWNLOAD, None);
            }
            continue;
        };
        let detail = format!(
            "the download of {media_type} at {:?} {fault}",
            op.began.time
        );
        return Err(Promise::LargeValues.broken_at(&op.key, detail));
    }
    Ok(())
}

/// Why the records of one upload may no longer fit together.
pub fn excuse_for_chunks(history: &History) -> Option<Excuse> {
    if history.eras.iter().any(|era| era.rolled_back) {
        return Some(Excuse::RestoredDisk);
    }
    let has_lost_majority = |era: usize, replicas: usize| {
        let fewest = history.fewest_copies.get(&era).copied();
        history.eras[era].lost.len() > fewest.unwrap_or(replicas).min(replicas) / 2
    };
    history
        .requests()
        .any(|op| has_lost_majority(op.began.era, op.began.replicas))
        .then_some(Excuse::DestroyedDisks)
}

/// Every manifest on the disks, in a head or in a history, must have all its chunks. The replicas must agree.
pub fn has_all_chunks(contents: &DiskContents, history: &History, tally: &mut Tally) -> Verdict {
    let excuse = excuse_for_chunks(history);
    let chunks = BTreeSet::from_iter(
        live_records(contents)
            .filter(|(_, record)| record.kind == CHUNK)
            .map(|(_, record)| record.name.to_vec()),
    );
    for (name, record) in live_records(contents) {
        for manifest in &record.manifests {
            let name_of = |index: u64| {
                let index = (index as u32).to_be_bytes();
                [&manifest.upload.to_be_bytes()[..], &index].concat()
            };
            let mut indexes = 0..manifest.size.div_ceil(manifest.chunk_size);
            if let Some(missing) = indexes.find(|&index| !chunks.contains(&name_of(index)))
                && excuse.is_none()
            {
                let detail = format!("{name} has a manifest that lacks its chunk {missing}");
                return Err(Promise::LargeValues.broken_at(key_of(name), detail));
            }
            tally.count(MANIFEST, excuse);
        }
    }
    Ok(())
}

/// A violation that names a record of an upload to which no manifest refers, if there is one.
pub fn leftover_chunk(contents: &DiskContents) -> Option<Violation> {
    let manifests = live_records(contents).flat_map(|(_, record)| &record.manifests);
    let in_use = BTreeSet::from_iter(manifests.map(|it| it.upload.to_be_bytes()));
    let (name, _) = live_records(contents)
        .filter(|(_, record)| matches!(record.kind, UPLOAD | CHUNK))
        .find(|(_, record)| !in_use.contains(&record.name[..8]))?;
    let detail = format!("{name} belongs to no value, and has not been collected");
    Some(Promise::LargeValues.broken_at(key_of(name), detail))
}

fn live_records(contents: &DiskContents) -> impl Iterator<Item = (&String, &StoredRecord)> {
    let copies = contents
        .iter()
        .flat_map(|(name, copies)| copies.values().map(move |copy| (name, copy)));
    copies.filter(|(_, copy)| copy.versions > 0)
}
