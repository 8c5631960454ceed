//! Merging what several replicas have of a window.
//!
//! Replicas send tombstones too, and each stops where its own limit falls. Only up to the earliest of
//! those places have all of them spoken, so the merge is cut there.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::env::{Bug, Env, WallTime};
use crate::ring::NodeId;
use crate::transport::Sheet;
use crate::version::{Address, Record, Window};

pub struct Sheets {
    pub records: BTreeMap<Address, Record>,
    /// The last address of the window that is accounted for, if there is more.
    pub cut: Option<Address>,
    /// The earliest wall clock among the replicas, each read before its records.
    pub clock: WallTime,
    /// A stand-in counted toward R.
    pub sloppy: bool,
    /// The nodes that answered, and so are known to be up.
    pub responsive: SmallVec<[NodeId; 4]>,
}

impl Sheets {
    pub(super) fn merge(env: &Env, sheets: &[(NodeId, Box<Sheet>)], window: Option<&Window>) -> Self {
        let cuts = sheets.iter().filter_map(|(_, sheet)| sheet.cut.as_ref());
        let is_reversed = window.is_some_and(|window| window.reverse) != env.planted(Bug::ScanPastCut);
        let cut = if is_reversed { cuts.max() } else { cuts.min() }.cloned();
        let is_past = |address| {
            window
                .zip(cut.as_ref())
                .is_some_and(|(window, cut)| window.contains(address) && window.precedes(cut, address))
        };
        let mut records = BTreeMap::<Address, Record>::new();
        for (address, record) in
            sheets.iter().flat_map(|(_, sheet)| &sheet.records).filter(|(at, _)| !is_past(at))
        {
            records.entry(address.clone()).or_default().merge(record);
        }
        Self {
            records,
            cut,
            clock: sheets.iter().map(|(_, sheet)| sheet.clock).min().unwrap_or_default(),
            sloppy: false,
            responsive: sheets.iter().map(|(node, _)| *node).collect(),
        }
    }

    /// Takes out the record at an address, which is empty if no replica has one.
    pub fn take(&mut self, address: &Address) -> Record {
        self.records.remove(address).unwrap_or_default()
    }
}
