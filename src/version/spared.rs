//! The versions of other types that a plain value's context spares, such as the offset of a counter that the key has been.
//!
//! A vector clock cannot leave out one dot and cover those around it. To end the entry below a spared version would
//! miss the dead values above it. And what the entry covers below may be what that version has replaced, which must
//! not die where the version is unknown. So the context covers the whole record, and lists what it spares. Only a
//! replica that has heard of those may mint the write, and its record then takes them to the others.

use serde::{Deserialize, Serialize};

use super::{Dot, GcEpoch, RangeTombstone, Record, Role};
use crate::{Code, Error};

/// Only level 2 has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Spared {
    pub dot: Dot,
    /// The write kills no version of this role, so that an earlier one stays if this one is lost.
    pub role: Role,
    /// That of its actor's clock entry, when it was read.
    pub gc_epoch: GcEpoch,
}

/// Why a minter may lack a version that no other replica has either.
#[derive(Clone, Copy, Default)]
pub struct Forgotten<'a> {
    /// That of a copy which is in sync. What it lacks from before then has been reaped or lost.
    pub horizon: Option<GcEpoch>,
    /// The namespace's last flush.
    pub flush: Option<&'a RangeTombstone>,
}

impl Spared {
    /// Fails unless the minter's record has heard of the version, or no replica can still have it. The
    /// coordinator then tries another replica.
    pub fn check_minter(&self, record: &Record, forgotten: Forgotten) -> Result<(), Error> {
        let is_old = forgotten.horizon.is_some_and(|it| self.gc_epoch < it);
        // A flush leaves range tombstones alone.
        let is_flushed = self.role != Role::RangeTombstone
            && forgotten
                .flush
                .is_some_and(|it| it.frontier.covers(self.dot));
        if record.covers(self.dot) || is_old || is_flushed {
            return Ok(());
        }
        Err(Error::new(
            Code::Unavailable,
            "the replica lacks a write to the key that the read saw; read the key again",
        ))
    }
}
