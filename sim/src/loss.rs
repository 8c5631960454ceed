//! What a machine lost when its disk was destroyed, damaged or restored.

use std::collections::BTreeSet;

use crate::world::MachineId;

#[derive(Clone, Debug)]
pub struct Loss {
    pub machine: MachineId,
    pub kind: LossKind,
    pub keys: LostKeys,
    /// The last tick before the loss.
    pub tick: u64,
    pub era: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossKind {
    /// The records are gone or damaged, and no node goes on as if it had them.
    Destroyed,
    /// The disk went back to a snapshot, which its node may never notice.
    Restored,
}

/// The keys of which some record was lost or changed.
#[derive(Clone, Debug)]
pub enum LostKeys {
    Only(BTreeSet<String>),
    /// Any key, as when a disk goes back to an earlier ring.
    All,
}

impl LostKeys {
    /// The keys of these records or fields.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Only(names.into_iter().map(key_of).map(String::from).collect())
    }

    /// Whether they include the key of this record or field.
    pub fn include(&self, name: &str) -> bool {
        match self {
            Self::Only(keys) => keys.contains(key_of(name)),
            Self::All => true,
        }
    }
}

/// The `[NAMESPACE/]KEY` with which the name of a record or a field begins.
pub fn key_of(name: &str) -> &str {
    name.split(['#', ':']).next().unwrap_or_default()
}
