//! Finds gaps and fills ledgers, after the writes that call for them.
//!
//! Both take a read of the disk, for which a write must not wait. And both are only shortcuts, so one that
//! is dropped or fails is of no account.

use super::record_store::RecordStore;
use super::shortcut_queue::Shortcut;
use crate::config::Shard;
use crate::storage::{DiskError, Reader};

impl RecordStore {
    pub async fn make_shortcuts_forever(&self) {
        loop {
            let (shard, shortcut) = self.shortcuts().next().await;
            let step = || self.work_on(shard, &shortcut);
            while self.store().read(Reader::Background, step).await == Ok(Progress::Unfinished) {
                tokio::task::yield_now().await;
            }
            tokio::task::consume_budget().await;
        }
    }

    fn work_on(&self, shard: Shard, shortcut: &Shortcut) -> Result<Progress, DiskError> {
        let mut locked = self.shards().lock(shard);
        let Some(shard_state) = locked.get_mut(&shard) else {
            return Ok(Progress::Done);
        };
        let state = self.state().current();
        let stored = self.stored(&state, shard);
        match shortcut {
            Shortcut::Gap(dead) => shard_state.probe_gap(dead, &stored)?,
            Shortcut::IndexGap(gone) => self.key_index_gaps().probe(gone, &stored)?,
            Shortcut::Ledger(prefix) => {
                let ledgers = &mut shard_state.accounts.ledgers;
                ledgers.load_more(prefix, &stored)?;
                if ledgers.get(prefix).is_none() {
                    return Ok(Progress::Unfinished);
                }
                ledgers.drop_if_small(prefix, stored.sizes);
            }
        }
        Ok(Progress::Done)
    }
}

#[derive(PartialEq, Eq)]
enum Progress {
    Done,
    Unfinished,
}
