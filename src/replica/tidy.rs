//! Housekeeping on whole shards: surveying them, trimming them and letting them go.

use std::ops::{Bound, ControlFlow};

use bytes::Bytes;

use super::tree::Survey;
use super::{Replica, Summary};
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::{NamespaceId, Partition, WallTime};
use crate::storage::{Direction, DiskError, StagingArea, format};
use crate::transport::{Fence, PeerError, Span};
use crate::version::{Address, GcEpoch, Record};

const PURGED_AT_ONCE: usize = 1024;

impl Replica {
    /// `None` until the shard is surveyed.
    pub fn summary(&self, shard: Shard) -> Option<Summary> {
        let stripe = self.lock(shard);
        let tree = &stripe.get(&shard)?.tree;
        (tree.survey == Survey::Done).then_some(tree.summary)
    }

    pub fn largest(&self, shard: Shard) -> Option<(usize, Address)> {
        self.lock(shard).get(&shard)?.tree.largest.clone()
    }

    pub fn leaves(&self, shard: Shard) -> Option<Vec<u64>> {
        let stripe = self.lock(shard);
        let tree = &stripe.get(&shard)?.tree;
        (tree.survey == Survey::Done).then(|| tree.leaves())
    }

    /// Adds the next records to the shard's tree, and says how many it looked at.
    pub fn survey(&self, shard: Shard) -> Result<usize, DiskError> {
        let mut stripe = self.lock(shard);
        let state = stripe.entry(shard).or_default();
        let after = match &state.tree.survey {
            Survey::NotBegun => None,
            Survey::Past(last) => Some(last.clone()),
            Survey::Done => return Ok(0),
        };
        let span = Span {
            after,
            ..Span::all_of(shard)
        };
        let page = self.walk(self.replica_state.load().record_set, &span, |_, record| {
            (Some(record), true)
        })?;
        if page.damaged.is_empty() {
            page.items
                .iter()
                .for_each(|(address, record)| state.tree.add(address, record));
            state.tree.survey = page.resume.map_or(Survey::Done, Survey::Past);
        }
        for address in &page.damaged {
            self.load(state, shard, address)?;
        }
        Ok(page.looks)
    }

    /// Whether the shard has records to trim in this round. If so, the caller must see to all of them,
    /// or else [`Replica::put_off_trimming`].
    pub fn begin_trimming(&self, shard: Shard, gc_epoch: GcEpoch) -> bool {
        let mut stripe = self.lock(shard);
        let Some(state) = stripe.get_mut(&shard) else {
            return false;
        };
        state
            .tree
            .summary
            .garbage_since
            .take_if(|since| *since < self.horizon(gc_epoch))
            .is_some()
    }

    pub fn put_off_trimming(&self, shard: Shard, since: Option<GcEpoch>) {
        self.lock(shard)
            .entry(shard)
            .or_default()
            .tree
            .note_garbage(since);
    }

    /// Forgets the record's long-dead actors. A tombstone that has none left is gone.
    pub fn trim(&self, fence: Fence, shard: Shard, address: &Address) -> Result<(), PeerError> {
        let (records, changed) = self.update(fence, shard, [(address, ())], |_, _, ()| Ok(()))?;
        let record = &records[0].1;
        if changed {
            self.env().mark(if record.is_empty() {
                Mark::Reaped
            } else {
                Mark::Trimmed
            });
        } else {
            self.put_off_trimming(shard, record.garbage_since());
        }
        Ok(())
    }

    /// Whether the shard has versions that expire by `now`. If so, the caller must
    /// [`Replica::note_expiry`] for those that it leaves.
    pub fn begin_expiring(&self, shard: Shard, now: WallTime) -> bool {
        let mut stripe = self.lock(shard);
        stripe
            .get_mut(&shard)
            .and_then(|state| state.tree.summary.first_expiry.take_if(|at| *at <= now))
            .is_some()
    }

    pub fn note_expiry(&self, shard: Shard, at: Option<WallTime>) {
        self.lock(shard)
            .entry(shard)
            .or_default()
            .tree
            .note_expiry(at);
    }

    /// Deletes some records of a namespace that was dropped, and says how many.
    pub async fn purge(&self, fence: Fence, namespace: NamespaceId) -> Result<usize, PeerError> {
        // After this, no write to the namespace is under way, and no other will be taken.
        let record_set = self.check_fence(fence)?.record_set;
        self.stripes.iter().for_each(|stripe| {
            stripe
                .lock()
                .retain(|shard, _| shard.namespace != namespace)
        });
        self.store.sync_all().await?;
        let bound = |partition| {
            format::record_key(
                record_set,
                Shard {
                    namespace,
                    partition: Partition(partition),
                },
                &[],
            )
        };
        let (start, end, mut keys) = (bound(0), bound(u16::MAX), Vec::new());
        // With nothing staged, any lane shows the whole range, and can take the deletes.
        let (range, lane) = (
            (Bound::Included(&start[..]), Bound::Excluded(&end[..])),
            StagingArea::of(Partition(0)),
        );
        self.store
            .scan([lane], range, Direction::Forward, &mut |key, _| {
                keys.push(Bytes::copy_from_slice(key));
                if keys.len() < PURGED_AT_ONCE {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
        let count = keys.len();
        if count > 0 {
            self.env().mark(Mark::NamespacePurged);
            self.store
                .stage(lane, keys.into_iter().map(|key| (key, None)));
        } else {
            self.amend(|replica_state| _ = replica_state.indexes.remove(&namespace));
        }
        Ok(count)
    }

    /// Drops a record that the shard's replicas all have, unless it has changed since.
    pub fn release(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        digest: u64,
    ) -> Result<(), PeerError> {
        self.update(fence, shard, [(address, ())], |state, record, ()| {
            if record.digest(address) == digest {
                *record = Record::default();
                state.renewals += 1;
            }
            Ok(())
        })
        .map(drop)
    }
}
