//! The value of a namespace's register.
//!
//! It is stored by position, so the order of the fields is fixed.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::answers::Answers;
use super::job::garbled;
use crate::Error;
use crate::protocol::WallTime;
use crate::version::{Address, Record};

/// A time that is further ahead came from clocks that were wrong, and have been put right. To wait for
/// it would stop all expiry.
const MAX_LEAD: Duration = Duration::from_secs(60);

/// Records that transactions have written, in any shards.
pub(super) type Changes = BTreeMap<Address, Change>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    pub record: Record,
    /// Whether its transaction stored anything new. If not, it may overdraw a full disk.
    pub adds_data: bool,
}

/// All but the unstored records, which a sequencer keeps in its cache.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    /// That of the last transaction which wrote anything.
    pub revision: u64,
    /// What had expired by this time stays expired, though the next sequencer's clock may be behind.
    pub time: WallTime,
    pub answers: Answers,
}

impl State {
    /// With the unstored records. A register that was never written has the defaults.
    pub fn of(register: &Record) -> Result<(Self, Changes), Error> {
        match register.register() {
            Some(value) => rmp_serde::from_slice(&value.payload.bytes).map_err(garbled),
            None => Ok(Default::default()),
        }
    }

    pub fn encode(&self, unstored: &BTreeMap<&Address, &Change>) -> Bytes {
        let encoded = rmp_serde::to_vec(&(self, unstored));
        encoded.expect("records encode into memory").into()
    }

    /// Moves the time on to that of this node, and returns the one by which to judge expiry.
    pub fn advance_time(&mut self, wall: WallTime) -> WallTime {
        if !wall.is_known() {
            return wall;
        }
        if !(wall..=wall.plus(MAX_LEAD)).contains(&self.time) {
            self.time = wall;
        }
        self.time
    }
}

impl Change {
    pub fn size(&self, address: &Address) -> usize {
        address.as_bytes().len() + self.record.size()
    }
}
