//! Hooks by which the simulator shows that it reaches rare branches and that its checkers bite.

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

named! {
    /// A recovery branch of a protocol.
    Mark {
        CommitRetried,
        PeerUnreachable,
        PeerReachableAgain,
        SwimDeclaredDown,
        SwimReannounced,
        ConfigFetched,
        BallotRejected,
        AcceptedConfigAdopted,
        ProposalLost,
        JoinRetried,
        ChangeFinishedWithoutMember,
        MissedChangeRebuilt,
        StaleRingRefused,
        StaleGcEpochRefused,
        ReadRetried,
        WriteResent,
        ForwardMovedOn,
        ForwardUnknown,
        ReadRepaired,
        LateReplyRepaired,
        RebuildingReplyIgnored,
        FallbackWrote,
        FallbackRead,
        HintDelivered,
        HintOverflowed,
        AntiEntropyPulled,
        PullFailed,
        HandedOff,
        Rebuilt,
        Trimmed,
        Reaped,
        GcEpochWaitedForRestart,
        Quarantined,
        KeptOwnWriteInQuarantine,
        DamageFound,
        PageRepaired,
        ScanRetried,
        ScannedByIndex,
        Expired,
        CollectionExpired,
        ExpiryPutOff,
        Evicted,
        LateCopyRefused,
        NamespacePurged,
        Outbid,
        ProposalFinished,
        PromisersRepaired,
        OwnProposalFound,
        ProposalInDoubt,
        ProposedInStead,
        StaleProposalSettled,
        OptimisticReadTorn,
        OrphanedTreeCleared,
    }
}

named! {
    /// A deliberate bug that the simulator's checkers must catch.
    Bug {
        AckBeforeSync,
        CountOneShort,
        KeepActor,
        PlainVectorContext,
        IgnoreOldReplicas,
        ForgetPromise,
        DropTombstones,
        ReapEarly,
        DropFallbackCopy,
        CountRebuilding,
        ScanPastCut,
        ReplaceAllTotals,
        HitOnOneCopy,
        ExpireByOwnClock,
        IgnoreAccepted,
        AnswerBeforeCommit,
        LoseAcceptorState,
    }
}
