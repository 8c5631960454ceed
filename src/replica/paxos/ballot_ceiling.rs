//! Lets a node answer a promise before that is on its disk.
//!
//! The disk holds one number, the *ballot ceiling*, which runs a little ahead of the time that ballots
//! follow. A promise up to it needs no sync of its own: a node that starts *presumes* that it has
//! promised the ceiling, at every address.
//!
//! ```text
//! ceiling 900 is on disk    promise 512, answer at once    crash    refuse all ballots up to 900
//! ```
//!
//! A promise that a crash has taken is in no record, so no transfer can copy it. Whoever pulls from a
//! node therefore presumes what that node does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::env::{Bug, Env, Mark, TimeSource};
use crate::storage::{DiskError, Store};
use crate::version::BALLOT_STRIDE;

/// How far ahead of the time the ceiling is set. After a quick restart, votes wait for as long.
const LEAD: Duration = Duration::from_millis(250);
const METADATA: &str = "ballot ceiling";

pub struct BallotCeiling {
    env: Env,
    store: Arc<Store>,
    staged: Mutex<u64>,
    on_disk: Arc<AtomicU64>,
    presumed: AtomicU64,
}

impl BallotCeiling {
    pub(in crate::replica) fn open(env: Env, store: Arc<Store>) -> Result<Self, DiskError> {
        let stored = store.metadata(METADATA)?.unwrap_or(0);
        let forgets = env.planted(Bug::ForgetCeiling);
        Ok(Self {
            env,
            store,
            staged: Mutex::new(stored),
            on_disk: Arc::new(stored.into()),
            presumed: AtomicU64::new(if forgets { 0 } else { stored }),
        })
    }

    /// The ballot that counts as promised at every address.
    pub fn presumed(&self) -> u64 {
        self.presumed.load(SeqCst)
    }

    /// Takes over what another node presumes. It reaches the disk no later than what is pulled next.
    pub fn presume(&self, ballot: u64) {
        if ballot > self.presumed() && !self.env.planted(Bug::LeaveCeilingBehind) {
            self.raise_to(ballot);
            self.presumed.fetch_max(ballot, SeqCst);
        }
    }

    /// Whether a promise of this ballot would outlive a crash without a sync.
    pub(in crate::replica) fn covers(&self, ballot: u64) -> bool {
        ballot.saturating_add(BALLOT_STRIDE) <= self.on_disk.load(SeqCst)
    }

    /// Called with each vote, whose sync the new ceiling shares.
    pub(in crate::replica) fn keep_ahead(&self) {
        // One wrong clock must not drive up the ballots of every key.
        if let TimeSource::Agreed(now) = self.env.time_source(self.env.now())
            && *self.staged.lock() < now.plus(LEAD * 3 / 4).0
        {
            self.raise_to(now.plus(LEAD).0);
        }
    }

    /// Holds back the refusal of a ballot until the time has caught up with the presumed one. The
    /// proposer's next would otherwise lie in the future, and so would the dates of its writes.
    pub(in crate::replica) async fn wait_if_just_below(&self, ballot: u64) {
        let gap = Duration::from_micros(self.presumed().saturating_sub(ballot));
        // A wider one means that the clocks were set back, and no wait would close it.
        if !gap.is_zero() && gap <= 2 * LEAD {
            self.env.mark(Mark::CeilingWaitedOut);
            tokio::time::sleep(gap).await;
        }
    }

    fn raise_to(&self, ceiling: u64) {
        let mut staged = self.staged.lock();
        if ceiling <= *staged {
            return;
        }
        *staged = ceiling;
        self.store.set_metadata(METADATA, &ceiling);

        let store = self.store.clone();
        let on_disk = self.on_disk.clone();
        self.env.spawn(async move {
            if store.sync_metadata().await.is_ok() {
                on_disk.fetch_max(ceiling, SeqCst);
            }
        });
    }
}
