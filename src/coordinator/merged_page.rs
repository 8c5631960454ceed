//! Merging what several replicas have of a range.
//!
//! Each replica stops where its own limit falls. Only up to the earliest of those places have all of
//! them spoken, so the merge is cut there. Past it, one replica's old
//! value could appear without the other's tombstone.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::env::{Bug, Env};
use crate::protocol::WallTime;
use crate::ring::NodeId;
use crate::transport::RangePage;
use crate::version::{Address, AddressRange, Kind, Record, Roles};

pub struct MergedPage {
    pub records: BTreeMap<Address, Record>,
    /// For a scan, elements that a quorum has shown, to prove that their collections exist.
    pub witnesses: BTreeMap<Address, Record>,
    /// For the heads whose copies differed, the roles that [`Record::disputed_with`] gives.
    disputed: BTreeMap<Address, Roles>,
    /// Whether all replicas sent the same records.
    pub is_unanimous: bool,
    /// The records that some of the replicas did not send.
    pub left_out_by_some: BTreeSet<Address>,
    /// The last address that the page accounts for, if the range has more.
    pub cut: Option<Address>,
    /// The earliest wall clock among the replicas, each read before its records.
    pub clock: WallTime,
    /// A fallback counted toward R.
    pub sloppy: bool,
    /// The nodes that answered, and so are known to be up.
    pub responsive: SmallVec<[NodeId; 4]>,
}

/// A page, with the node that sent it.
pub(super) struct ReplicaPage {
    pub node: NodeId,
    pub page: Box<RangePage>,
}

impl MergedPage {
    pub(super) fn merge(env: &Env, replies: &[ReplicaPage], range: Option<&AddressRange>) -> Self {
        let pages = || replies.iter().map(|reply| &reply.page);
        let cuts = pages().filter_map(|page| page.cut.as_ref());
        let is_reversed = range.is_some_and(|range| range.reverse) != env.planted(Bug::ScanPastCut);
        let cut = if is_reversed { cuts.max() } else { cuts.min() };

        // Point reads lie outside the range, and are never cut.
        let is_past_cut = |address| match (range, cut) {
            (Some(range), Some(cut)) => range.contains(address) && range.precedes(cut, address),
            _ => false,
        };
        let mut merged = Self {
            records: BTreeMap::new(),
            witnesses: BTreeMap::new(),
            disputed: BTreeMap::new(),
            is_unanimous: pages().all(|page| page.records == replies[0].page.records),
            left_out_by_some: BTreeSet::new(),
            cut: cut.cloned(),
            clock: pages().map(|page| page.clock).min().unwrap_or_default(),
            sloppy: false,
            responsive: replies.iter().map(|reply| reply.node).collect(),
        };
        for (address, record) in pages().flat_map(|page| &page.records) {
            if is_past_cut(address) {
                continue;
            }
            merged.merge_record(address, record);
        }
        if !merged.is_unanimous {
            for page in pages() {
                let sent = BTreeSet::from_iter(page.records.iter().map(|(address, _)| address));
                let left_out = merged.records.keys().filter(|it| !sent.contains(it));
                merged.left_out_by_some.extend(left_out.cloned());
            }
        }
        merged
    }

    /// Merges in a page of single records.
    pub(super) fn add(&mut self, other: Self) {
        for (address, record) in &other.records {
            self.merge_record(address, record);
        }
        for (head, roles) in other.disputed {
            *self.disputed.entry(head).or_default() |= roles;
        }
    }

    fn merge_record(&mut self, address: &Address, record: &Record) {
        let merged = self.records.entry(address.clone()).or_default();
        let roles = merged.disputed_with(record);
        if roles != Roles::default() && address.is(Kind::Head) {
            *self.disputed.entry(address.clone()).or_default() |= roles;
        }
        merged.merge(record);
    }

    /// The roles of the versions that one copy of a head held and another knew to be dead.
    pub fn disputed(&self, head: &Address) -> Roles {
        self.disputed.get(head).copied().unwrap_or_default()
    }

    /// Takes out of a key's elements and their history what the range tombstones in its head hide.
    pub fn hide_deleted(&mut self, head: &Address) {
        let tombstones = self
            .records
            .get(head)
            .into_iter()
            .flat_map(Record::range_tombstones);
        for tombstone in Vec::from_iter(tombstones) {
            for prefix in tombstone
                .collection()
                .into_iter()
                .flat_map(|it| Address::of_parts(it, &head.key()))
            {
                let parts = prefix.clone()..prefix.prefix_end();
                let records = self
                    .records
                    .range_mut(parts.clone())
                    .chain(self.witnesses.range_mut(parts));
                records.for_each(|(_, record)| tombstone.hide(record));
            }
        }
    }

    /// Puts a record that is newer than any replica's in its place, if the page accounts for that.
    pub fn lay_over(&mut self, range: &AddressRange, address: &Address, record: &Record) {
        let cut = self.cut.as_ref();
        if range.contains(address) && !cut.is_some_and(|cut| range.precedes(cut, address)) {
            self.records.insert(address.clone(), record.clone());
        }
    }

    /// Takes out the record at an address, which is empty if no replica has one.
    pub fn take(&mut self, address: &Address) -> Record {
        self.records.remove(address).unwrap_or_default()
    }
}
