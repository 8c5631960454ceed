//! The numbers by which a message says what its sender knew.

use serde::{Deserialize, Serialize};

use crate::version::GcEpoch;

/// Which cluster config the sender has. Zero until it is a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigVersion {
    pub epoch: u64,
    /// Tells two configs of one epoch apart, which only a restored disk can bring about.
    pub hash: u64,
}

/// The ring epoch and the GC epoch in which a piece of work began. A replica that has moved on
/// refuses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub ring_epoch: u64,
    pub gc_epoch: GcEpoch,
}

/// Drawn at each start of a process, so that peers can tell that its disk may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub u64);
