//! The Paxos acceptor for conditional writes: it promises, and it accepts.
//!
//! Its state is kept in the key's own record. Reaping forgets a record's ballots, but later ones
//! must still be higher, whatever the clocks say. So each shard has one more record, its *ballot
//! floor*, which is at least as high as any ballot that the shard has forgotten.
//!
//! A vote is only staged here. The caller must sync the shard before it tells anyone, or for a
//! promise wait until that is [kept](Promise::kept).

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, TryFutureExt};

use crate::config::Shard;
use crate::env::{Bug, Mark};
use crate::replica::record_store::{LocalCopy, RecordStore};
use crate::replica::shards::ShardState;
use crate::storage::{DiskError, Priority, Reader};
use crate::transport::{Fence, Lineages, PeerError};
use crate::version::{Address, Kind, Record, is_later_ballot};

pub struct Acceptor<'a> {
    records: &'a RecordStore,
}

pub struct Promise {
    pub copy: LocalCopy,
    /// Resolves once no crash can take back the promise, or the copy that it shows.
    pub kept: BoxFuture<'static, Result<(), DiskError>>,
}

impl<'a> Acceptor<'a> {
    pub(in crate::replica) fn new(records: &'a RecordStore) -> Self {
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
    ) -> Result<Promise, PeerError> {
        let records = self.records;
        records.ballot_ceiling().wait_if_just_below(ballot).await;
        // What the promise shows must be on disk, even where the promise need not.
        let mut shown = Vec::new();
        let cast = |shard_state: &mut ShardState, record: &mut Record| {
            // The round would miss the withheld write, which another replica may have taken.
            if shard_state.withheld.contains(address) {
                return Err(PeerError::Declined);
            }
            let floor = records.load(shard_state, shard, &Address::ballot_floor())?;
            let highest = self.promised(record).max(floor.revision());
            if highest >= ballot {
                return Err(PeerError::Outbid(highest));
            }
            record.promise(ballot, fence.gc_epoch);
            shown = vec![records.sync_record(shard, address)];
            Ok(())
        };
        let copy = self
            .vote(reader, fence, shard, address, Priority::Ordinary, cast)
            .await?;

        // Repair may have brought the news of a commit without the records that go with it.
        if let Some(proposal) = copy.record.proposal()
            && proposal.is_committed_in(&copy.record)
        {
            records
                .merge_all(reader, fence, shard, &proposal.records, Priority::Freeing)
                .await?;
            let others = proposal.records.iter().skip(1);
            shown.extend(others.map(|(other, _)| records.sync_record(shard, other)));
        }

        let kept = if self.can_skip_sync(address, &copy.record, ballot) {
            records.env().mark(Mark::PromisedUnderCeiling);
            try_join_all(shown).map_ok(drop).boxed()
        } else {
            records.sync(shard).boxed()
        };
        Ok(Promise { copy, kept })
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
        let ceiling = self.records.ballot_ceiling();
        ceiling.wait_if_just_below(vote.ballot()).await;
        let view = self.records.cluster().view();
        if view.is_some_and(|view| !view.level.is_first()) {
            ceiling.keep_ahead();
        }
        // To know of a proposal that is not chosen does no harm.
        if let Some((revision, lineage)) = vote.lineage() {
            let log = self.records.lineages();
            log.add(shard, address, revision, lineage);
        }
        self.vote(
            Reader::Peer,
            fence,
            shard,
            address,
            priority,
            |_, record| {
                let promised = self.promised(record);
                if is_later_ballot(promised, vote.ballot()) {
                    return Err(PeerError::Outbid(promised));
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

    /// What it remembers of the record's proposals with revisions `above` this, and of one ticket in them.
    pub async fn lineages(
        &self,
        fence: Fence,
        shard: Shard,
        address: &Address,
        above: u64,
        ticket: Option<u64>,
    ) -> Result<Lineages, PeerError> {
        let records = self.records;
        let floor = Address::ballot_floor();
        let floor = records.read(Reader::Peer, fence, shard, &floor).await?;
        Ok(Lineages {
            links: records.lineages().links(shard, address, above, ticket),
            ballot_floor: floor.record.revision(),
            in_sync: floor.in_sync,
        })
    }

    fn promised(&self, record: &Record) -> u64 {
        let presumed = self.records.ballot_ceiling().presumed();
        record.ballot().max(presumed)
    }

    /// The ceiling keeps out lower ballots, but leaves no trace of the round in the record. A delete
    /// looks for that trace in elements, and wherever a round builds on an ordinary write.
    fn can_skip_sync(&self, address: &Address, record: &Record, ballot: u64) -> bool {
        address.is(Kind::Head)
            && !record.has_ordinary_version()
            && self.records.ballot_ceiling().covers(ballot)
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
        mut cast: impl FnMut(&mut ShardState, &mut Record) -> Result<(), PeerError>,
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
