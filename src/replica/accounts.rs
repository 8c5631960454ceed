//! What a replica knows of a shard, to spare reading it.

use super::doomed::DoomedRanges;
use super::due::DueList;
use super::gaps::Gaps;
use super::ledger::{LeafCounts, Ledgers};
use crate::version::Frontier;

/// `keys`, `frontier`, `due` and `freed` cover the records that are in the shard's Merkle tree.
#[derive(Default)]
pub(super) struct Accounts {
    /// The live heads.
    pub keys: LeafCounts,
    pub frontier: Frontier,
    pub due: DueList,
    /// How many records have a freed version.
    pub freed: u64,
    pub ledgers: Ledgers,
    pub doomed: DoomedRanges,
    pub gaps: Gaps,
    /// The number of the last flush for which `doomed` was brought up to date.
    pub last_flush: u32,
    /// Whether it has had a record of an upload, which a flush spares.
    pub has_uploads: bool,
}
