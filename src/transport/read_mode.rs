//! Whether a read brings the bytes of values.

use serde::{Deserialize, Serialize};

use crate::version::Record;

/// On the wire it is a boolean, which is true for `MetadataOnly`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum ReadMode {
    Values,
    /// Dots, clocks and expiries alone: enough to know what a write replaces.
    MetadataOnly,
}

impl ReadMode {
    /// Takes out of a record what this mode does not send.
    pub fn apply(self, record: &mut Record) {
        if self == Self::MetadataOnly {
            record.strip_values();
        }
    }
}

impl From<bool> for ReadMode {
    fn from(metadata_only: bool) -> Self {
        if metadata_only {
            Self::MetadataOnly
        } else {
            Self::Values
        }
    }
}

impl From<ReadMode> for bool {
    fn from(mode: ReadMode) -> Self {
        mode == ReadMode::MetadataOnly
    }
}
