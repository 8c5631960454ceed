//! A replica's part in conditional writes: it promises, and it accepts.
//!
//! Reaping forgets a record's ballots, but later ones must still be higher, whatever the clocks say. So
//! each shard has one more record, its *floor*, which is at least as high as any that it forgot.

use super::copies::ShardState;
use super::{Holding, Replica};
use crate::config::Shard;
use crate::transport::{Fence, PeerError};
use crate::version::{Address, BALLOT_STRIDE, Record};

impl Replica {
    /// The caller must sync before it answers. A tie is refused, so only one proposer can win a ballot.
    pub fn promise(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        ballot: u64,
    ) -> Result<Holding, PeerError> {
        let holding = self.vote(fence, shard, address, |state, record| {
            let highest = record.ballot().max(
                self.load(state, shard, &Address::ballot_floor())?
                    .revision(),
            );
            if highest >= ballot {
                return Err(PeerError::Outbid(highest));
            }
            record.promise(ballot, fence.gc_epoch);
            Ok(())
        })?;
        // Repair may have brought the news of a commit without the records that go with it.
        if let Some(proposal) = holding
            .record
            .proposal()
            .filter(|last| last.is_committed_in(&holding.record))
        {
            self.merge_all(fence, shard, &proposal.records)?;
        }
        Ok(holding)
    }

    /// `vote` is a record that holds only the proposal. The caller must sync before it answers.
    pub fn accept(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        vote: &Record,
    ) -> Result<Holding, PeerError> {
        self.vote(fence, shard, address, |_, record| {
            if record.ballot() >= vote.ballot() + BALLOT_STRIDE {
                return Err(PeerError::Outbid(record.ballot()));
            }
            record.merge(vote);
            Ok(())
        })
    }

    /// The addresses that hold a proposal, each with its ballot.
    pub fn proposals(&self, shard: Shard) -> Vec<(Address, u64)> {
        let stripe = self.lock(shard);
        stripe
            .get(&shard)
            .iter()
            .flat_map(|state| state.tree.proposals.clone())
            .collect()
    }

    /// A copy that is being rebuilt may have forgotten a promise, so its votes do not count.
    fn vote(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        cast: impl Fn(&mut ShardState, &mut Record) -> Result<(), PeerError>,
    ) -> Result<Holding, PeerError> {
        let mut in_sync = false;
        let (records, _) = self.update(fence, shard, [(address, ())], |state, record, ()| {
            cast(state, record)?;
            in_sync = !self.replica_state.load().rebuild.contains(&shard);
            Ok(())
        })?;
        Ok(Holding {
            record: records
                .into_iter()
                .next()
                .map(|(_, record)| record)
                .unwrap_or_default(),
            in_sync,
        })
    }
}
