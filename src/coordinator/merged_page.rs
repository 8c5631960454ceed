//! Merging what several replicas have of a window.
//!
//! Replicas send tombstones too, and each stops where its own limit falls. Only up to the earliest of
//! those places have all of them spoken, so the merge is cut there.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::env::{Bug, Env};
use crate::protocol::WallTime;
use crate::ring::NodeId;
use crate::transport::RangePage;
use crate::version::{Address, AddressRange, Record};

pub struct MergedPage {
    pub records: BTreeMap<Address, Record>,
    /// The last address of the window that is accounted for, if there is more.
    pub cut: Option<Address>,
    /// The earliest wall clock among the replicas, each read before its records.
    pub clock: WallTime,
    /// A fallback counted toward R.
    pub sloppy: bool,
    /// The nodes that answered, and so are known to be up.
    pub responsive: SmallVec<[NodeId; 4]>,
}

impl MergedPage {
    pub(super) fn merge(
        env: &Env,
        pages: &[(NodeId, Box<RangePage>)],
        range: Option<&AddressRange>,
    ) -> Self {
        let cuts = pages.iter().filter_map(|(_, page)| page.cut.as_ref());
        let is_reversed = range.is_some_and(|range| range.reverse) != env.planted(Bug::ScanPastCut);
        let cut = if is_reversed { cuts.max() } else { cuts.min() }.cloned();
        let is_past = |address| {
            range
                .zip(cut.as_ref())
                .is_some_and(|(range, cut)| range.contains(address) && range.precedes(cut, address))
        };
        let mut records = BTreeMap::<Address, Record>::new();
        for (address, record) in pages
            .iter()
            .flat_map(|(_, page)| &page.records)
            .filter(|(at, _)| !is_past(at))
        {
            records.entry(address.clone()).or_default().merge(record);
        }
        Self {
            records,
            cut,
            clock: pages
                .iter()
                .map(|(_, page)| page.clock)
                .min()
                .unwrap_or_default(),
            sloppy: false,
            responsive: pages.iter().map(|(node, _)| *node).collect(),
        }
    }

    /// Takes out the record at an address, which is empty if no replica has one.
    pub fn take(&mut self, address: &Address) -> Record {
        self.records.remove(address).unwrap_or_default()
    }
}
