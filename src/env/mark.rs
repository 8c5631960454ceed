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
        DocumentFetched,
        BallotRejected,
        AcceptedDocumentAdopted,
        ProposalLost,
        JoinRetried,
        ChangeFinishedWithoutMember,
        MissedChangeRefilled,
        StaleRingRefused,
        StaleRoundRefused,
        ReadRetried,
        WriteResent,
        ForwardMovedOn,
        ForwardUnknown,
        ReadRepaired,
        LateReplyRepaired,
        RefillingReplyIgnored,
        StandInWrote,
        StandInRead,
        HintDelivered,
        HintOverflowed,
        AntiEntropyPulled,
        PullFailed,
        HandedOff,
        Refilled,
        Trimmed,
        Reaped,
        RoundWaitedForRestart,
        SetAside,
        KeptOwnWriteWhenSetAside,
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
        GlanceTorn,
        DebrisCleared,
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
        DropStandInCopy,
        CountRefilling,
        ScanPastCut,
        ReplaceAllTotals,
        HitOnOneCopy,
        ExpireByOwnClock,
        IgnoreAccepted,
        AnswerBeforeCommit,
        LoseAcceptorState,
    }
}
