//! The Paxos acceptor for conditional writes: it promises, and it accepts.
//!
//! Its state is kept in the key's own record. Reaping forgets a record's ballots, but later ones
//! must still be higher, whatever the clocks say. So each shard has one more record, its *ballot
//! floor*, which is at least as high as any ballot that the shard has forgotten.
//!
//! A vote is only staged here. The caller must sync the shard before it tells anyone.

use super::record_store::{LocalCopy, RecordStore};
use super::shards::ShardState;
use crate::config::Shard;
use crate::env::Bug;
use crate::storage::{Priority, Reader};
use crate::transport::{Fence, PeerError};
use crate::version::{Address, BALLOT_STRIDE, Record};

pub struct Acceptor<'a> {
    records: &'a RecordStore,
}

impl<'a> Acceptor<'a> {
    pub(super) fn new(records: &'a RecordStore) -> Self {
        Self { records }
    }

    /// Promises to refuse lower ballots. A tie is refused too, so only one proposer can win a
    /// ballot.
    pub async fn promise(
        &self,
        reader: Reader,
        fence: Fence,
        shard: Shard,
        address: &Address,
        ballot: u64,
    ) -> Result<LocalCopy, PeerError> {
        let copy = self
            .vote(
                reader,
                fence,
                shard,
                address,
                Priority::Ordinary,
                |shard_state, record| {
                    // The round would miss the withheld write, which another replica may have taken.
                    if shard_state.withheld.contains(address) {
                        return Err(PeerError::Declined);
                    }
                    let floor = self
                        .records
                        .load(shard_state, shard, &Address::ballot_floor())?;
                    let highest = record.ballot().max(floor.revision());
                    if highest >= ballot {
                        return Err(PeerError::Outbid(highest));
                    }
                    record.promise(ballot, fence.gc_epoch);
                    Ok(())
                },
            )
            .await?;

        // Repair may have brought the news of a commit without the records that go with it.
        if let Some(proposal) = copy.record.proposal()
            && proposal.is_committed_in(&copy.record)
        {
            self.records
                .merge_all(reader, fence, shard, &proposal.records, Priority::Freeing)
                .await?;
        }
        Ok(copy)
    }

    /// Accepts a proposal, unless a later ballot was promised. `vote` holds only the proposal.
    pub async fn accept(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        vote: &Record,
        priority: Priority,
    ) -> Result<LocalCopy, PeerError> {
        self.vote(
            Reader::Peer,
            fence,
            shard,
            address,
            priority,
            |_, record| {
                if record.ballot() >= vote.ballot().saturating_add(BALLOT_STRIDE) {
                    return Err(PeerError::Outbid(record.ballot()));
                }
                record.merge(vote);
                Ok(())
            },
        )
        .await
    }

    /// Casts the vote that chooses a proposal, and stages its commit.
    pub async fn accept_and_commit(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        vote: &Record,
        priority: Priority,
    ) -> Result<(), PeerError> {
        match self.accept(fence, shard, address, vote, priority).await {
            Ok(copy) if copy.in_sync => {}
            _ if self.records.env().planted(Bug::CommitWithoutVote) => {}
            _ => return Err(PeerError::Declined),
        }
        // Reads see the commit at once. A crash must not then take back the vote that it rests on.
        self.records.sync_record(shard, address).await?;
        let proposal = vote.proposal().ok_or(PeerError::Declined)?;
        let records = proposal.into_commit(vote.ballot(), fence.gc_epoch);
        self.records
            .merge_all(Reader::Peer, fence, shard, &records, priority)
            .await
    }

    /// Whether the record has ever had exactly this revision, if that is known.
    pub async fn has_held(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        revision: u64,
    ) -> Result<Option<bool>, PeerError> {
        // The record is read first: a change is in the log before it can be read.
        let copy = self
            .records
            .read(Reader::Peer, fence, shard, address)
            .await?;
        let current = copy.record.revision();
        let has_held = self
            .records
            .revisions()
            .has_held(shard, address, current, revision);
        Ok(has_held.filter(|&has_held| has_held || copy.in_sync))
    }

    /// A copy that is rebuilding may have forgotten a promise, so its vote is marked as not in
    /// sync.
    async fn vote(
        &self,
        reader: Reader,
        fence: Fence,
        shard: Shard,
        address: &Address,
        priority: Priority,
        cast: impl Fn(&mut ShardState, &mut Record) -> Result<(), PeerError>,
    ) -> Result<LocalCopy, PeerError> {
        let mut in_sync = false;
        let vote = || {
            self.records.update_with(
                priority,
                fence,
                shard,
                [(address, ())],
                |shard_state, record, ()| {
                    let promised = record.ballot();
                    cast(shard_state, record)?;
                    debug_assert!(
                        record.ballot() >= promised,
                        "an acceptor never goes back on a promise"
                    );
                    in_sync = !self.records.state().peek().rebuild.contains(&shard);
                    Ok(())
                },
            )
        };
        let updated = self.records.store().read(reader, vote).await?;
        let (_, record) = updated
            .records
            .into_iter()
            .next()
            .expect("the address was updated");
        Ok(LocalCopy { record, in_sync })
    }
}
