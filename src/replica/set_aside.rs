//! Giving up on a disk that was restored from an old copy.
//!
//! Such a disk may hold values whose tombstones were reaped since, and nobody could tell them from new
//! writes. So its records are left where they are, never to be read again, and the node begins a new
//! generation with only what this process has minted.

use super::copies::ShardState;
use super::tree::Tree;
use super::{Replica, Standing};
use crate::env::Mark;
use crate::ring::Shard;
use crate::storage::format::{self, Generation};
use crate::storage::{DiskError, Lane, Write};
use crate::transport::Span;
use crate::version::{Actor, Round};

impl Replica {
    /// If the disk cannot be read, the node stays in its old round, in which no peer will talk to it.
    pub(super) fn set_aside(&self, round: Round) {
        let Some(view) = self.cluster.view() else { return };
        let mut stripes: Vec<_> = self.stripes.iter().map(|stripe| stripe.lock()).collect();
        let before = self.standing();
        if round <= before.unfinished {
            return self.amend(|standing| standing.stamp.round = standing.stamp.round.max(round));
        }
        let mut kept = Vec::new();
        for (&shard, state) in
            stripes.iter_mut().flat_map(|stripe| stripe.iter_mut()).filter(|(_, s)| s.edited)
        {
            match self.salvage(before.generation, shard, state, round) {
                Ok(writes) => kept.push((shard, writes)),
                Err(error) => return tracing::error!(%error, "cannot set the restored data aside"),
            }
        }
        tracing::warn!(
            "this disk is older than the cluster remembers; its data is set aside, and will be refilled"
        );
        self.env().mark(Mark::SetAside);
        self.store.together(|| {
            kept.into_iter().for_each(|(shard, writes)| self.store.stage(Lane::of(shard.partition), writes));
            self.amend(|standing| {
                standing.generation = standing.generation.next();
                standing.indexes.clear();
                (standing.stamp.round, standing.unfinished, standing.filled_for) = (round, round.next(), 0);
                standing.lose(view.shards().map(|(shard, _)| shard));
            });
        });
        stripes
            .iter_mut()
            .flat_map(|stripe| stripe.values_mut())
            .for_each(|state| state.tree = Tree::default());
    }

    /// Leaves behind a cluster of one, and runs `also` in the same commit. It fails if any value is stored.
    pub fn start_afresh(&self, also: impl FnOnce()) -> bool {
        let mut stripes: Vec<_> = self.stripes.iter().map(|stripe| stripe.lock()).collect();
        let holds_values = |state: &ShardState| {
            let census = state.tree.summary.census;
            census.records > census.tombstones
        };
        if stripes.iter().flat_map(|stripe| stripe.values()).any(holds_values) {
            return false;
        }
        self.store.together(|| {
            self.amend(|standing| {
                *standing = Standing { generation: standing.generation.next(), ..Standing::default() }
            });
            also();
        });
        for state in stripes.iter_mut().flat_map(|stripe| stripe.values_mut()) {
            (state.tree, state.renewals, state.edited) = (Tree::default(), state.renewals + 1, false);
        }
        true
    }

    /// The writes that carry what can be kept of a shard into the next generation.
    fn salvage(
        &self,
        from: Generation,
        shard: Shard,
        state: &mut ShardState,
        round: Round,
    ) -> Result<Vec<Write>, DiskError> {
        let (mut span, mut writes) = (Span::all_of(shard), Vec::new());
        loop {
            let is_own = |actor: Actor| actor.0.wrapping_sub(self.actor(0).0) <= state.renewals;
            let page = self.walk(from, &span, |_, mut record| {
                record.salvage(is_own, round);
                ((!record.is_empty()).then_some(record), true)
            })?;
            state.renewals += u64::from(!page.damaged.is_empty());
            for (address, record) in page.items {
                if !record.is_tombstone() {
                    self.env().mark(Mark::KeptOwnWriteWhenSetAside);
                }
                let key = format::record_key(from.next(), shard, address.as_bytes());
                let value = format::encode(&key, &record, record.size());
                writes.push((key, Some(value)));
            }
            span.after = page.resume;
            if span.after.is_none() {
                return Ok(writes);
            }
        }
    }
}
