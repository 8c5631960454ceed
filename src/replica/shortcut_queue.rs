//! The gaps and ledgers that writes have called for, until `shortcuts` makes them.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Shard;
use crate::version::Address;

const MAX_WAITING: usize = 1 << 16;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shortcut {
    /// The gap around a dead record.
    Gap(Address),
    /// The gap around a key that has left its namespace's index.
    IndexGap(Address),
    /// The ledger of the collection with this prefix.
    Ledger(Address),
}

#[derive(Default)]
pub(super) struct ShortcutQueue {
    waiting: Mutex<BTreeSet<(Shard, Shortcut)>>,
    added: Notify,
}

impl ShortcutQueue {
    pub fn add(&self, shard: Shard, shortcut: Shortcut) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.insert((shard, shortcut));
            self.added.notify_one();
        }
    }

    pub async fn next(&self) -> (Shard, Shortcut) {
        loop {
            let first = self.waiting.lock().pop_first();
            match first {
                Some(first) => return first,
                None => self.added.notified().await,
            }
        }
    }
}
