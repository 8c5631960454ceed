//! Whether a log that is not full is worth a checkpoint.
//!
//! The log's weight does not tell: a write of a few bytes may replace megabytes in the engine. Nor
//! can every log get one, since each checkpoint costs the engine syncs and compactions.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use xxhash_rust::xxh3::xxh3_64;

use super::layers::Layers;
use super::memtable::Memtable;

/// A log of this weight is worth a checkpoint whatever it holds. That bounds a survey too.
const HEAVY_LOG: u64 = 4 << 20;
const WORTHWHILE_BYTES: u64 = 1 << 20;
/// Scans step over the removals in a memtable.
const WORTHWHILE_REMOVALS: usize = 256;
/// The log is surveyed once it has grown by this many times the weight of the latest tick. That is
/// at once when a burst has ended, and once in this many ticks under a steady load.
const STEADY_TICKS: u64 = 40;

/// What is known of the active log.
#[derive(Default)]
pub(super) struct LogSurvey {
    memtable: Weak<Memtable>,
    /// The log's weight when it was last surveyed.
    weight: u64,
    /// The hashes of the keys that were looked up in the engine, so that none is looked up twice.
    keys: BTreeSet<u64>,
    /// The length of the engine's values under those keys.
    replaced_bytes: u64,
}

impl LogSurvey {
    /// `recent_weight` is what was committed during the latest tick.
    pub fn is_worth_a_checkpoint(
        &mut self,
        layers: &Layers,
        log_weight: u64,
        recent_weight: u64,
    ) -> bool {
        // During a checkpoint, the engine lacks some of the values that the log replaces.
        let Some(memtable) = layers.sole_memtable() else {
            return false;
        };
        if !self.memtable.ptr_eq(&Arc::downgrade(&memtable)) {
            *self = Self {
                memtable: Arc::downgrade(&memtable),
                ..Self::default()
            };
        }
        if log_weight.saturating_sub(self.weight) <= recent_weight * STEADY_TICKS {
            return false;
        }
        self.weight = log_weight;
        if log_weight >= HEAVY_LOG {
            return true;
        }

        // Commits wait while the memtable is locked, so the lookups come afterwards.
        let mut new_keys = Vec::new();
        let mut removals = 0;
        memtable.with_entries(|entries| {
            for (key, value) in entries {
                removals += usize::from(value.is_none());
                if self.keys.insert(xxh3_64(key)) {
                    new_keys.push(key.to_vec());
                }
            }
        });
        removals >= WORTHWHILE_REMOVALS
            || new_keys.iter().any(|key| {
                // A failed lookup only puts the checkpoint off.
                self.replaced_bytes += layers.length_in_engine(key).unwrap_or(0);
                self.replaced_bytes >= WORTHWHILE_BYTES
            })
    }
}
