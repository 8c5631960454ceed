//! The versions of other types that a plain value's context spares, such as the offset of a counter that the key has been.
//!
//! A vector clock cannot leave out one dot and cover those around it. To end the entry below a spared version would
//! miss the dead values above it. And what the entry covers below may be what that version has replaced, which must
//! not die where the version is unknown. So the context covers the whole record, and lists what it spares. Only a
//! replica that has heard of those may mint the write, and its record then takes them to the others.

use serde::{Deserialize, Serialize};

use super::{Dot, GcEpoch, Record, Role};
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

impl Spared {
    /// Fails unless the minter's record has heard of the version, or no replica can still have it. The
    /// coordinator then tries another replica.
    ///
    /// `horizon` is that of a copy that is in sync. What such a copy lacks from before then is reaped or lost.
    pub fn check_minter(&self, record: &Record, horizon: Option<GcEpoch>) -> Result<(), Error> {
        if record.covers(self.dot) || horizon.is_some_and(|horizon| self.gc_epoch < horizon) {
            return Ok(());
        }
        Err(Error::new(
            Code::Unavailable,
            "the replica lacks a write to the key that the read saw; read the key again",
        ))
    }
}
