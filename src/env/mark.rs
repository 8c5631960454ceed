//! Hooks by which the simulator shows that it reaches rare branches, and that its checkers catch
//! real bugs.

/// Defines an enum whose variants can be listed and looked up by name. `Name or Alias` gives a
/// variant a second name, which scenario files and command lines may use as well.
macro_rules! named {
    (
        $(#[$doc:meta])*
        $name:ident { $($(#[$about:meta])* $variant:ident $(or $alias:ident)?,)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The variant's name, and then its alias if it has one.
            pub fn names(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[stringify!($variant) $(, stringify!($alias))?],)*
                }
            }

            /// The variant with this name or alias.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.names().contains(&name))
            }
        }
    };
}

named! {
    /// A rare branch of a protocol. A long sweep of seeds fails unless it reaches every one.
    Mark {
        /// A commit to the disk failed, and will be tried again.
        CommitRetried,
        /// The first replica that was asked for a chunk did not have it.
        ChunkSoughtFurther,
        /// The collector has given up on an upload whose client fell silent.
        PermitRevoked,
        /// The chunks of an upload were deleted.
        ChunksCollected,
        /// A round in a cache lost to a rival, and began again.
        CacheRoundOutbid,
        /// A round in a cache found that a rival had built on its interrupted write.
        CacheRoundFound,
        /// A round in a cache took an item for lost, since a replica may have forgotten its successor.
        CachedItemDoubted,
        /// Work that had waited for the disk missed something else when it ran again.
        LoadedAgain,
        /// A peer has owed a reply for so long that calls to it fail at once.
        PeerUnreachable,
        /// A peer that was unreachable has answered.
        PeerReachableAgain,
        /// SWIM gossip declared a member down.
        SwimDeclaredDown,
        /// A node announced itself again to a member that SWIM had declared down.
        SwimReannounced,
        /// A node fetched the cluster config from a peer in a later config epoch.
        ConfigFetched or DocumentFetched,
        /// An acceptor refused a ballot for the next cluster config, having promised a higher one.
        BallotRejected,
        /// A proposer took over a cluster config that was accepted under an earlier ballot.
        AcceptedConfigAdopted or AcceptedDocumentAdopted,
        /// Paxos decided another cluster config than the one that this node proposed.
        ProposalLost,
        /// An attempt to join the cluster failed, and will be repeated.
        JoinRetried,
        /// A ring change was finished although a member had not pulled its partitions.
        ChangeFinishedWithoutMember,
        /// A node found that it had missed a ring change, and began to rebuild the shards it
        /// gained.
        MissedChangeRebuilt or MissedChangeRefilled,
        /// A replica refused a request whose fence names an earlier ring epoch.
        StaleRingRefused,
        /// A replica refused a request whose fence names an earlier GC epoch.
        StaleGcEpochRefused or StaleRoundRefused,
        /// A read began again because its fence was out of date.
        ReadRetried,
        /// A write was sent again because its fence was out of date.
        WriteResent,
        /// A write that adds no data was sent again, for full disks to take from their overdraft.
        FreeingWriteResent,
        /// A replica did not take a forwarded write, so the next replica was tried.
        ForwardMovedOn,
        /// The reply to a forwarded write was lost, so its outcome is unknown.
        ForwardUnknown,
        /// Every replica declined an offer, so the write began again with a quorum read.
        OfferDeclined,
        /// No replica is known to have taken an offer, and some reply was lost.
        OfferInDoubt,
        /// A dot was minted by the spare actor, at an address whose offer was open.
        MintedBesideOffer,
        /// A replica declined a shorter way, and was asked in the ordinary one.
        AskedAgainAfterDecline,
        /// A stopping node was kept until a request that was forwarded to it had its answer.
        FarewellWaited,
        /// A read repaired a stale replica among those that it had waited for.
        ReadRepaired,
        /// A read repaired a stale replica that replied after the client had its answer.
        LateReplyRepaired,
        /// The reply of a rebuilding replica was not counted toward a quorum.
        RebuildingReplyIgnored or RefillingReplyIgnored,
        /// A fallback counted toward the quorum of a sloppy write.
        FallbackWrote or StandInWrote,
        /// A fallback counted toward the quorum of a sloppy read.
        FallbackRead or StandInRead,
        /// Hinted handoff sent a replica the writes that it had missed.
        HintDelivered,
        /// A hint was dropped because the node already holds as many as it may.
        HintOverflowed,
        /// Anti-entropy pulled records that differed.
        AntiEntropyPulled,
        /// A pull from a peer failed, in anti-entropy or in a transfer.
        PullFailed,
        /// All of a shard's replicas took the records that a fallback or a former replica held.
        HandedOff,
        /// A node finished rebuilding a shard.
        Rebuilt or Refilled,
        /// Reaping dropped old entries from a record's vector clock, and the record remains.
        Trimmed,
        /// Reaping dropped a whole tombstone.
        Reaped,
        /// The next GC epoch could not begin, because a member had restarted during this one.
        GcEpochWaitedForRestart or RoundWaitedForRestart,
        /// A node found that its disk was restored from a snapshot, and quarantined its records.
        Quarantined or SetAside,
        /// A node kept from quarantine a write that it had minted since it started.
        KeptOwnWriteInQuarantine or KeptOwnWriteWhenSetAside,
        /// A rebuild or a transfer waited, since only quarantined records are left of its shard.
        ShardStranded,
        /// A node took back the quarantined records of a shard, for `node recover`.
        TakenBack,
        /// A shard had too few copies in sync, and was also pulled from nodes that are no replicas.
        PulledFromStrays,
        /// A member was removed by force, without a majority.
        RemovedWithoutMajority,
        /// A stored record turned out to be damaged.
        DamageFound,
        /// A range read repaired a replica whose page was stale.
        PageRepaired,
        /// A scan began again because its fence was out of date.
        ScanRetried,
        /// A replica served a scan from its index of keys.
        ScannedByIndex,
        /// A node finished building its part of an index.
        IndexBuilt,
        /// A query read a candidate, and found that it does not match.
        CandidateRejected,
        /// A query checked all candidates of one condition, in place of walking an index in order.
        CandidatesSorted,
        /// An aggregate read every key of its namespace.
        AggregatedByWalk,
        /// Versions that had expired were deleted.
        Expired,
        /// An expired collection's generation was ended.
        CollectionExpired,
        /// A replica minted a marker for an element that would have had none.
        MarkerRestored,
        /// A replica had a marker and no element, and asked the others whether they have one.
        BareMarkerFound,
        /// The bytes of expired versions were dropped while a replica was away.
        Freed,
        /// A replica undid that for a version which had not expired there.
        FreedVersionRestored,
        /// A shard was read, since its due list had run out.
        DueRecordsListed,
        /// A replica erased elements that a range tombstone hides.
        CollectionErased,
        /// A replica erased records of a namespace that was flushed.
        FlushErased,
        /// A listing was read again, since a replica had left out a record that another showed.
        ListingReread,
        /// Records were counted by reading them, since the replicas' counts differed.
        CountedByReading,
        /// A touch met a conditional write, and was made again.
        TouchRepeated,
        /// A request waited in line at a crowded node before it began.
        RequestPaced,
        /// Deleting something that had expired was put off until later.
        ExpiryPutOff,
        /// A node's own clock was over a second off when it learnt the time from its peers.
        OwnClockOverruled,
        /// A node could compare only two clocks, which differed, and took its peer's agreed time.
        AgreedTimeInherited,
        /// A cache evicted an entry to make room.
        Evicted,
        /// A cache refused a copy that arrived after a later write or eviction.
        LateCopyRefused,
        /// The records of a dropped namespace were deleted.
        NamespacePurged,
        /// An acceptor refused a conditional write's ballot, having promised a higher one.
        Outbid,
        /// A proposer finished a proposal that an earlier one had left uncommitted.
        ProposalFinished,
        /// The acceptors that promised held different records, so the proposer repaired them.
        PromisersRepaired,
        /// An acceptor answered a promise without a sync, since its ballot ceiling covers it.
        PromisedUnderCeiling,
        /// A vote waited for the time to pass the ballot that its node presumes to have promised.
        CeilingWaitedOut,
        /// A proposer found that an earlier attempt of its own had been committed after all.
        OwnProposalFound,
        /// The replicas told a proposer that its attempt had been committed, and then replaced.
        ReplacedProposalFound,
        /// The replicas told a proposer that a rival had won in place of its attempt.
        ProposalProvedLost,
        /// A proposer could not tell whether an earlier attempt of its own had been committed.
        ProposalInDoubt,
        /// A request that adds data was left out of a proposal, since too many disks are full.
        ProposalLackedRoom,
        /// A node proposed a conditional write itself, after forwarding it had failed.
        ProposedInStead,
        /// A Redis command that moves an item waited for another to give up its lock.
        MoveWaited,
        /// A move withdrew its copy, since another client had taken the item from the source.
        MoveWithdrawn,
        /// The background task took up a proposal that its proposer had abandoned.
        StaleProposalSettled,
        /// An optimistic read could not get a consistent view, as when it races with a write.
        OptimisticReadTorn or GlanceTorn,
        /// The nodes of a list's or sorted set's orphaned tree were deleted.
        OrphanedTreeCleared or DebrisCleared,
        /// A node found every member's data directory marked, and had the cluster's level raised.
        LevelRaised,
        /// A node whose release cannot read the cluster's level was told to stop, or may not join.
        OldReleaseDismissed,
        /// A transaction whose sequencer fell silent or failed was sent again.
        TransactionResent,
        /// A batch of transactions was interrupted, and waited for the next ballot.
        TransactionsRerun,
        /// The register knew a transaction's ticket.
        TicketFound,
        /// An idempotency key had an answer.
        IdempotencyKeyFound,
        /// A conditional write whose proposer fell silent or failed was sent again.
        ConditionalWriteResent,
        /// A round's ballot lay outside the window of a ticket.
        WindowMissed,
        /// The replicas told that an earlier send of a conditional write had been applied.
        TicketTraced,
        /// The replicas told that no earlier send of a conditional write had been applied.
        TicketProvedUnused,
        /// A waiter could not be armed at enough replicas, and so looked again after a pause.
        WaiterPolled,
        /// A replica passed a write from another region on to its neighbours.
        Relayed,
        /// A relay was silent, so the sender asked its neighbours itself.
        RelayPassedBy,
        /// A replica had lost a node's alarms, so that woke all of its waiters.
        AlarmsLost,
        /// A change log dropped rows that were too old, or too many.
        ChangeLogTrimmed,
        /// A change log lacked the rows that a follower had yet to read.
        FollowerLostTrack,
        /// A published message came after its sender had given up on it and sent a later one.
        LateMessageDropped,
        /// A round of Paxos added to a counter.
        CountDecided,
        /// A new sequencer found records in the register that may not be on their replicas.
        UnstoredRecordsTakenOver,
        /// A record that the register had chosen could not be stored at once.
        ChosenRecordWaited,
    }
}

named! {
    /// A deliberate bug that the simulator's checkers must catch.
    Bug {
        /// A replica acknowledges a write before its disk has synced.
        AckBeforeSync,
        /// A write waits for one replica fewer than W.
        CountOneShort,
        /// A node keeps its actor across restarts, and so may mint one dot twice.
        KeepActor,
        /// A write returns a causal context that covers siblings which its writer never saw.
        PlainVectorContext,
        /// During a ring change, quorums are counted among the new replicas only.
        IgnoreOldReplicas,
        /// A restart forgets what the node promised and accepted for the next cluster config.
        ForgetPromise,
        /// A replica ignores the tombstones that it is asked to merge.
        DropTombstones,
        /// Tombstones are reaped without waiting for further GC epochs.
        ReapEarly,
        /// A fallback drops its copy without handing it to the replicas.
        DropFallbackCopy or DropStandInCopy,
        /// A rebuilding replica claims to be in sync, and so counts toward R.
        CountRebuilding or CountRefilling,
        /// A removal is refused, even by force, if only joining or leaving nodes would be left.
        RefuseLastSurvivors,
        /// A shard of which only quarantined records are left is rebuilt empty.
        RebuildFromNothing,
        /// A scan goes past the key at which one replica's page was cut short.
        ScanPastCut,
        /// An increment replaces the counter totals of all actors, not only its own.
        ReplaceAllTotals,
        /// A cache reports a hit on the strength of a single copy.
        HitOnOneCopy,
        /// A node deletes what has expired by its own clock, whatever the other replicas' clocks
        /// say.
        ExpireByOwnClock,
        /// A node judges expiry by its own clock, and not by the agreed time.
        JudgeByOwnClock,
        /// A conditional write to an element leaves its marker to a later write, and no replica
        /// mints one by itself.
        MarkAfterCommit,
        /// A map or set is taken to exist because it has a marker.
        TrustMarkers,
        /// A conditional write to an element goes by the generation that its coordinator read.
        StaleGeneration,
        /// Deleting a map or set removes conditionally written elements by an ordinary write.
        ClearWithoutPaxos,
        /// A delete removes its collection's lifetime though that has ended meanwhile.
        DeleteEndedLifetime,
        /// Elements keep their namespace's default expiry when their collection is given its own.
        KeepDefaultExpiry,
        /// A counter's delete leaves no offset, so a concurrent increment brings its past back.
        DeleteWithoutOffset,
        /// A listing believes a record that only some replicas have shown.
        TrustLiveRecords,
        /// A range tombstone hides every add up to the time of its delete, seen or not.
        HideUnseenAdds,
        /// A node completes GC epochs without having erased what range tombstones hide.
        ReapBeforeErasing,
        /// A replica lets others free a version that it has prolonged.
        NeverRestore,
        /// A proposer of a conditional write ignores a proposal that was already accepted.
        IgnoreAccepted,
        /// A node that is told to stop closes its connections while peers forward to it.
        StopWithoutFarewell,
        /// A proposer whose attempt a rival may have replaced gives up, without asking the replicas.
        DoubtEveryRival,
        /// Full disks refuse a pop or a delete that brings them any new version.
        RefuseFreeing,
        /// A ring change waits for a member whose disk has no room for the writes that it missed.
        WaitForFullDisk,
        /// A conditional write is answered before a majority has its commit.
        AnswerBeforeCommit,
        /// A Redis command's error says that nothing changed, although an earlier step has written.
        ForgetEarlierWrites,
        /// A command in a pipeline gets `TRYAGAIN`, so that go-redis resends the whole pipeline.
        TryAgainInPipeline,
        /// `LMOVE` removes its item from the source before it pushes it to the destination.
        RemoveBeforeCopy,
        /// `RENAME` deletes its source, with whatever was written to it during the copy.
        RenameDeletesSource,
        /// A conditional request joins a round whose promises are older than it, unchecked.
        AdmitLatecomers,
        /// A touch renews a version, and not its record in the history.
        TouchPastHistory,
        /// A touch does not look whether a conditional write has put the old expiry back.
        TrustOrdinaryTouch,
        /// A delete takes the whole history, though a version survives it.
        DeleteUnseenHistory,
        /// A write that replaces an expired value goes on with its history.
        KeepExpiredHistory,
        /// An optimistic read of a list or sorted set returns no items.
        EmptyRange,
        /// A transfer during a ring change leaves out promises, proposals and ballot floors.
        LoseAcceptorState,
        /// The level is raised without waiting for every member to mark its data directory.
        RaiseLevelEarly,
        /// The commands of a `MULTI` block on one key run one by one, as those on several keys do.
        RunBlockOneByOne,
        /// What was read from the disk is used although a commit has changed it since.
        TrustStaleLoads,
        /// A replica takes an offer although its copy is not the one that the offer assumes.
        TakeAnyOffer,
        /// The actor of a withheld write mints again at its address.
        MintOverOffer,
        /// An actor goes on minting although its store lacks an offer that another replica may have.
        KeepActorOfLostOffer,
        /// An acceptor commits a proposal early although it has promised a higher ballot.
        CommitWithoutVote,
        /// A node that starts does not take its ballot ceiling as promised.
        ForgetCeiling,
        /// A pull does not bring along the ballot that its source presumes to have promised.
        LeaveCeilingBehind,
        /// A node makes offers although it, or another replica, is known to be behind.
        OfferWhileBehind,
        /// Transactions are answered before the register has chosen their records.
        AnswerBeforeChosen,
        /// A batch of reads is answered without a majority confirming its ballot.
        ReadWithoutConfirming,
        /// A sequencer keeps its cache although another has had a vote chosen.
        KeepCacheAfterRival,
        /// A new sequencer ignores the records that its predecessor left unstored.
        SkipUnstored,
        /// A transaction's tombstones are reaped while they are still on their way to the replicas.
        ReapWhileStoring,
        /// A write that is sent again with a ticket is applied again.
        ForgetTicket,
        /// A write that its client sends again with an idempotency key is applied again.
        ForgetIdempotencyKey,
        /// No answer is kept for an idempotency key whose condition did not hold.
        ForgetUnmetCondition,
        /// A replica wakes nobody for a delete.
        SleepThroughDelete,
        /// A node goes on counting on replicas that have lost its alarms.
        TrustLostAlarms,
        /// Those who wait for a key of a transactional namespace are woken only once a replica has stored it.
        WakeOnlyOnceStored,
        /// A query checks its candidates against one replica, and not against a quorum.
        CheckOneReplica,
        /// A replica answers from an index that it is still building.
        QueryUnbuiltIndex,
        /// A replica in another region counts toward a local quorum.
        CountFarReplica,
        /// A new replica pulls from any majority, which may miss the writes of its own region's.
        PullFromAnyMajority,
        /// A published message is delivered although a later one has overtaken it.
        DeliverLateMessages,
        /// A conditional write is applied outside the window of its ticket.
        IgnoreWindow,
        /// The answer to an idempotency key is swept as soon as the clocks have passed its expiry.
        SweepAnswersByClock,
        /// An edit of the cluster config is proposed again although a rival has had it decided.
        RepeatDecidedEdit,
        /// A follower whose rows are gone is taken to the end of the log.
        SkipLostRows,
        /// A tombstone gets no row in the change log.
        LogNoDeletes,
        /// A feed reports what is not yet on any disk.
        ReportUnsynced,
        /// Chunks are collected, and manifests are put, whatever the permit of their upload says.
        IgnorePermit,
        /// The chunks of a value are collected although its history has it.
        CollectPastHistory,
        /// The collector forgets an upload and leaves its chunks.
        LeaveChunks,
        /// An upload is settled as soon as its permit is revoked.
        SettleAtOnce,
        /// A cache takes a round's write although it has promised a later round.
        AcceptOutbidRound,
        /// A round in a cache builds on the latest write that it is shown, although a replica may have forgotten a later one.
        TrustForgetfulCache,
        /// A round in a cache is applied anew although a rival has built on it.
        RepeatCacheRound,
    }
}

#[cfg(test)]
mod tests {
    use super::{Bug, Mark};

    #[test]
    fn every_name_leads_to_its_own_variant() {
        for &mark in Mark::ALL {
            for name in mark.names() {
                assert_eq!(Mark::from_name(name), Some(mark));
            }
        }
        for &bug in Bug::ALL {
            for name in bug.names() {
                assert_eq!(Bug::from_name(name), Some(bug));
            }
        }
        assert_eq!(Mark::from_name("NoSuchMark"), None);
    }

    #[test]
    fn the_names_of_release_1_are_accepted() {
        for (name, mark) in [
            ("DocumentFetched", Mark::ConfigFetched),
            ("AcceptedDocumentAdopted", Mark::AcceptedConfigAdopted),
            ("MissedChangeRefilled", Mark::MissedChangeRebuilt),
            ("StaleRoundRefused", Mark::StaleGcEpochRefused),
            ("RefillingReplyIgnored", Mark::RebuildingReplyIgnored),
            ("StandInWrote", Mark::FallbackWrote),
            ("StandInRead", Mark::FallbackRead),
            ("Refilled", Mark::Rebuilt),
            ("RoundWaitedForRestart", Mark::GcEpochWaitedForRestart),
            ("SetAside", Mark::Quarantined),
            ("KeptOwnWriteWhenSetAside", Mark::KeptOwnWriteInQuarantine),
            ("GlanceTorn", Mark::OptimisticReadTorn),
            ("DebrisCleared", Mark::OrphanedTreeCleared),
        ] {
            assert_eq!(Mark::from_name(name), Some(mark));
        }
        for (name, bug) in [
            ("DropStandInCopy", Bug::DropFallbackCopy),
            ("CountRefilling", Bug::CountRebuilding),
        ] {
            assert_eq!(Bug::from_name(name), Some(bug));
        }
    }
}
