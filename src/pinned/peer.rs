//! What nodes send each other, the cluster configuration, and the texts that clients keep.
//!
//! Neighbouring fields of one type have different values, so that a swap shows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Samples;
use crate::config::{ClusterConfig, Member, MemberState, Shard, TokenHash};
use crate::protocol::{
    Conflicts, History, Library, NamespaceId, NamespaceSettings, Partition, Permission, Quorum,
    Storage, Token, Ttl, WallTime, preferred_replica,
};
use crate::quic::frame::{Frame, Style};
use crate::replica::{KeyIndexState, ReplicaState};
use crate::ring::{ClusterId, NodeId};
use crate::storage::DiskError;
use crate::storage::format::{self, RecordSet};
use crate::transport::ReadMode;
use crate::transport::ShardRoot;
use crate::transport::{
    Activity, Ballot, BootId, CachedWrite, Call, ConfigVersion, Consistency, Fence, JoinRequest,
    JoinResponse, MemoryRequest, Notable, Peek, PeerError, PeerRequest, PeerResponse, Progress,
    RangePage, RangeQuery, Receipt, ReplicaRequest, Reply, Report, SeedStatus, Serial, ShardStats,
    Span, Write,
};
use crate::types::cursor;
use crate::version::{
    Action, Actor, Address, AddressRange, CausalContext, Dot, Edit, Expiry, GcEpoch, Kind, Payload,
    Proposal, Record, Records, Role, Version,
};
use crate::{Code, Error};

const SHARD: Shard = Shard {
    namespace: NamespaceId(3),
    partition: Partition(5),
};
const STAMP: Fence = Fence {
    ring_epoch: 7,
    gc_epoch: GcEpoch(11),
};
const EDITION: ConfigVersion = ConfigVersion {
    epoch: 13,
    hash: 17,
};
const BALLOT: Ballot = Ballot {
    counter: 19,
    nonce: 23,
};
const DOT: Dot = Dot {
    counter: 29,
    actor: Actor(31),
};
const EXPIRY: Expiry = Expiry {
    turns: 0,
    serial: 37,
    until: Some(WallTime(41)),
};
const SERIAL: Serial = Serial {
    cache: 43,
    number: 47,
};
const WAIT: Duration = Duration::from_millis(1500);

fn address() -> Address {
    Address::head(b"cart")
}

fn payload() -> Payload {
    Payload::value("milk".into(), Some("text/plain".into()))
}

/// Two siblings, of which one is compressed and expires.
fn record() -> Record {
    let mut record = Record::default();
    record.add(
        Version {
            dot: DOT,
            payload: payload(),
            expiry: Expiry::default(),
        },
        GcEpoch(2),
    );
    let mut long = Payload::value(vec![b'x'; 600].into(), None);
    long.attributes.generation = 4;
    long.attributes.time = Some(WallTime(53));
    record.add(
        Version {
            dot: Dot { counter: 59, ..DOT },
            payload: long,
            expiry: EXPIRY,
        },
        GcEpoch(3),
    );
    record
}

fn records() -> Records {
    vec![(address(), record())]
}

/// It covers the later sibling alone, and so has a loose dot.
fn causal_context() -> CausalContext {
    CausalContext::of_chosen_and_dead(&record(), |version| version.dot != DOT)
}

fn vote() -> Record {
    let mut decided = Record::default();
    decided.decide(513, Some((payload(), EXPIRY)), GcEpoch(2));
    let proposal = Proposal {
        revision: 513,
        records: vec![(address(), decided)],
        lineage: None,
    };
    let mut vote = Record::default();
    vote.promise(768, GcEpoch(3));
    vote.propose(512, Some(&proposal), GcEpoch(2));
    vote
}

fn range() -> AddressRange {
    AddressRange {
        start: Address::head(b"a"),
        end: Address::head(b"z"),
        reverse: true,
        limit: 100,
    }
}

fn member(name: &str) -> Member {
    Member {
        name: name.into(),
        zone: Some("eu".into()),
        weight: 2,
        address: format!("{name}:7400").into(),
        state: MemberState::Joining { replaces: None },
        region: None,
    }
}

/// In the middle of a ring change, with something of every kind.
fn config() -> Arc<ClusterConfig> {
    let mut config = ClusterConfig::bootstrap(ClusterId(61), NodeId(1), member("n1"), 8, 3);
    config.epoch = 2;
    config.admit(NodeId(2), member("n2"), None).unwrap();
    config.epoch = 3;
    config.finish_change();
    config.epoch = 4;
    config.admit(NodeId(3), member("n3"), None).unwrap();
    config.epoch = 5;
    let carts = NamespaceSettings {
        n: Some(2),
        r: Some(Quorum::Count(1)),
        w: Some(Quorum::All),
        sloppy: Some(true),
        sync: Some(false),
        conflicts: Some(Conflicts::Latest),
        ttl: Some(Ttl::For(WAIT)),
        history: Some(History::Last(3)),
        ..NamespaceSettings::default()
    };
    config.put_namespace("carts", &carts).unwrap();
    let cache = NamespaceSettings {
        storage: Some(Storage::Memory),
        ..NamespaceSettings::default()
    };
    config.put_namespace("cache", &cache).unwrap();
    let token = Token::new("shop".into(), Permission::Write, vec!["carts".into()]);
    config.add_token(TokenHash::of("rkv_0"), &token).unwrap();
    let library = Library {
        source: "#!lua name=tools".into(),
        functions: vec!["echo".into()],
    };
    config.put_library("tools", Some(&library)).unwrap();
    config.epoch = 6;
    config.expected_nodes = 9;
    Arc::new(config)
}

fn kept() -> CachedWrite {
    CachedWrite {
        id: 67,
        payload: Some(payload()),
        expiry: EXPIRY,
        ballot: 0,
    }
}

fn report() -> Report {
    Report {
        fence: STAMP,
        boot: BootId(1),
        filled_for: 2,
        gc_epoch_done: Some(BTreeMap::from([(NodeId(3), BootId(4))])),
        stats: Some(ShardStats {
            records: 5,
            tombstones: 6,
            floors: 7,
            conflicts: 8,
            with_garbage: 9,
            bytes: 10,
        }),
        strays: 11,
        rebuilding: 12,
        hints: 13,
        memory_bytes: 14,
        compared: Some(WAIT),
        transfer: Some(Progress {
            done: 15,
            total: 16,
            bytes: 17,
        }),
        troubles: vec!["cannot copy from n2".into()],
        backlog: None,
    }
}

#[test]
fn requests_between_nodes_keep_their_bytes() {
    let mut samples = Samples::new(Style::Positional);
    let call = Call {
        config_version: EDITION,
        fence: STAMP,
        request: PeerRequest::Ping,
    };
    samples.value("call", &call);
    samples.bytes(
        "frame",
        Frame::new(&call, Style::Positional)
            .unwrap()
            .with_id(71)
            .bytes(),
    );

    // It spares a sibling, and so names a version that the minter must have.
    let edit = Edit::of_head(
        address(),
        &record(),
        |version| version.dot == DOT,
        Action::Delete,
    );
    let write = Write {
        shard: SHARD,
        edits: vec![edit],
        sync: true,
        not_after: Some(WallTime(73)),
    };
    let join_request = JoinRequest {
        member: member("n4"),
        replace: Some("n1".into()),
        dry_run: true,
    };
    samples.variants(
        "request",
        [
            PeerRequest::Ping,
            PeerRequest::Probe {
                bootstrap_vote: true,
            },
            PeerRequest::Join(Box::new(join_request)),
            PeerRequest::GetConfig,
            PeerRequest::Prepare(BALLOT),
            PeerRequest::Accept {
                ballot: BALLOT,
                config: config(),
            },
            PeerRequest::Write {
                write: Box::new(write),
                consistency: Consistency::new(Quorum::Majority.into(), true),
                wait: WAIT,
            },
            PeerRequest::ForwardCas {
                request: Bytes::from("request"),
                wait: WAIT,
            },
            PeerRequest::Replica(ReplicaRequest::Leaves(SHARD)),
            PeerRequest::Report,
            PeerRequest::Activity,
        ],
    );

    let query = RangeQuery {
        live_only: None,
        points: vec![address()],
        range: Some(range()),
        mode: ReadMode::MetadataOnly,
    };
    let span = Span {
        shard: SHARD,
        leaves: 0b101,
        after: Some(Address::head(b"a")),
        until: Some(Address::head(b"z")),
    };
    samples.variants(
        "replica",
        [
            ReplicaRequest::Read {
                synced: false,
                shard: SHARD,
                address: address(),
                known: Some(79),
                mode: ReadMode::Values,
            },
            ReplicaRequest::ReadRange {
                synced: false,
                shard: SHARD,
                query: Box::new(query),
            },
            ReplicaRequest::Scan {
                namespace: SHARD.namespace,
                range: Box::new(range()),
                mode: ReadMode::MetadataOnly,
            },
            ReplicaRequest::Store {
                shard: SHARD,
                records: records(),
                sync: true,
                priority: Default::default(),
            },
            ReplicaRequest::Promise {
                shard: SHARD,
                address: address(),
                ballot: 768,
                known: Some(79),
            },
            ReplicaRequest::Accept {
                shard: SHARD,
                address: address(),
                vote: vote(),
                priority: Default::default(),
            },
            ReplicaRequest::Memory {
                shard: SHARD,
                address: address(),
                request: Box::new(MemoryRequest::Touch {
                    id: 67,
                    expiry: EXPIRY,
                }),
            },
            ReplicaRequest::Groups(BootId(83)),
            ReplicaRequest::Roots(vec![SHARD]),
            ReplicaRequest::Leaves(SHARD),
            ReplicaRequest::Fetch {
                span,
                known: vec![89, 97],
            },
            ReplicaRequest::Lacks {
                shard: SHARD,
                digests: vec![(address(), 101)],
            },
        ],
    );
    samples.variants(
        "memory",
        [
            MemoryRequest::Peek {
                known: Some(67),
                mode: ReadMode::MetadataOnly,
            },
            MemoryRequest::Keep {
                serials: vec![(NodeId(1), SERIAL)],
                item: kept(),
            },
            MemoryRequest::Touch {
                id: 67,
                expiry: EXPIRY,
            },
        ],
    );
    samples.variants(
        "action",
        [
            Action::Delete,
            Action::Put(payload(), EXPIRY),
            Action::Overwrite(payload(), EXPIRY),
            Action::Marker {
                role: Role::Map,
                generation: 4,
                expiry: EXPIRY,
            },
            Action::Lifetime {
                generation: 4,
                expiry: EXPIRY,
            },
            Action::Add {
                by: -5,
                generation: 4,
            },
            Action::Touch(vec![DOT], EXPIRY),
        ],
    );
    samples.variants(
        "role",
        [
            Role::Value,
            Role::Map,
            Role::Set,
            Role::Counter,
            Role::Lifetime,
            Role::List,
            Role::SortedSet,
            Role::Proposal,
        ],
    );
    samples.assert_as_in_release_1("peer-requests");
}

#[test]
fn responses_between_nodes_keep_their_bytes() {
    let mut samples = Samples::new(Style::Positional);
    samples.value(
        "reply",
        &Reply {
            config_version: EDITION,
            outcome: Ok(PeerResponse::Done),
        },
    );
    samples.value(
        "reply",
        &Reply {
            config_version: EDITION,
            outcome: Err(PeerError::Behind),
        },
    );

    let receipt = Receipt {
        causal_context: causal_context(),
        dot: Some(DOT),
        counter: Some(record()),
        sloppy: true,
    };
    let page = RangePage {
        records: records(),
        cut: Some(address()),
        rebuilding: vec![Partition(5)],
        clock: WallTime(103),
    };
    let notable = |amount| {
        vec![Notable {
            namespace: NamespaceId(3),
            key: "cart".into(),
            amount,
        }]
    };
    let activity = Activity {
        requests: 1,
        failures: 2,
        latencies: vec![3, 4],
        hottest: notable(5.5),
        largest: notable(6.0),
    };
    samples.variants(
        "response",
        [
            PeerResponse::Done,
            PeerResponse::Probed(SeedStatus::Member),
            PeerResponse::Admitted(JoinResponse {
                config: config(),
                gc_epoch: GcEpoch(2),
                stored_bytes: 107,
            }),
            PeerResponse::Config(config()),
            PeerResponse::Promised(Some((BALLOT, config()))),
            PeerResponse::Written(Box::new(receipt)),
            PeerResponse::Decided(Bytes::from("response")),
            PeerResponse::Outbid(768),
            PeerResponse::Copy {
                record: Some(record()),
                in_sync: true,
            },
            PeerResponse::Page(Box::new(page)),
            PeerResponse::Peeked(Box::new(Peek {
                serial: SERIAL,
                item: Some(kept()),
            })),
            PeerResponse::Groups {
                boot: BootId(83),
                hashes: vec![109, 113],
                clock: WallTime(127),
            },
            PeerResponse::Roots {
                roots: vec![
                    ShardRoot {
                        hash: 131,
                        in_sync: true,
                    },
                    ShardRoot {
                        hash: 137,
                        in_sync: false,
                    },
                ],
                losses: 139,
                presumed_ballot: 0,
            },
            PeerResponse::Leaves(vec![149, 151]),
            PeerResponse::Chunk {
                records: records(),
                resume: Some(address()),
            },
            PeerResponse::Lacking(vec![0, 2]),
            PeerResponse::Report(Box::new(report())),
            PeerResponse::Activity(Box::new(activity)),
        ],
    );
    samples.variants(
        "seed",
        [
            SeedStatus::Member,
            SeedStatus::Willing(NodeId(1)),
            SeedStatus::Unwilling,
        ],
    );
    samples.variants(
        "error",
        [
            PeerError::Stale(GcEpoch(2)),
            PeerError::Behind,
            PeerError::UnknownCaller,
            PeerError::Forked,
            PeerError::Loading,
            PeerError::Outvoted(BALLOT),
            PeerError::Outbid(768),
            PeerError::Disk(DiskError::Full),
            PeerError::Rejected(Error::new(Code::WrongType, "why").maybe_applied()),
        ],
    );
    samples.variants(
        "disk",
        [
            DiskError::Full,
            DiskError::Busy,
            DiskError::Failed("why".into()),
        ],
    );
    samples.assert_as_in_release_1("peer-responses");
}

/// Nodes compare the hashes of their configurations, so its bytes must not differ at all.
#[test]
fn the_cluster_configuration_keeps_its_bytes() {
    let mut samples = Samples::new(Style::Positional);
    samples.value("configuration", &config());
    samples.value("hash", &config().hash());
    samples.variants(
        "member",
        [
            MemberState::Joining {
                replaces: Some(NodeId(1)),
            },
            MemberState::Active,
            MemberState::Leaving,
            MemberState::Gone,
        ],
    );
    samples.assert_as_in_release_1("cluster");
}

/// What two releases must compute alike, to find and compare the same records.
#[test]
fn addresses_digests_and_notes_keep_their_bytes() {
    let mut samples = Samples::new(Style::Positional);
    for kind in [
        Kind::Field,
        Kind::Member,
        Kind::History,
        Kind::TreeNode,
        Kind::OrphanedTree,
    ] {
        samples.value("address", &Address::prefix(kind, b"cart").join(b"name"));
    }
    samples.value("address", &address());
    samples.value("address", &Address::ballot_floor());
    samples.value("digest", &record().digest(&address()));
    samples.value("partition", &Partition::of(NamespaceId(3), b"cart", 1024));
    samples.value("preferred-replica", &preferred_replica(b"cart", 7));

    let key = format::record_key(RecordSet(2), SHARD, address().as_bytes());
    samples.bytes("stored-key", &key);
    samples.bytes("stored-record", &format::encode(&key, &record(), 0));
    let replica_state = ReplicaState {
        flushes: Default::default(),
        feeds: Default::default(),
        indexes: Default::default(),
        record_set: RecordSet(2),
        quarantined: [(SHARD, RecordSet(1))].into(),
        fence: STAMP,
        unfinished: GcEpoch(12),
        filled_for: 6,
        rebuild: [
            SHARD,
            Shard {
                partition: Partition(6),
                ..SHARD
            },
        ]
        .into(),
        losses: 4,
        key_indexes: [
            (NamespaceId(0), KeyIndexState::Building),
            (NamespaceId(3), KeyIndexState::Complete),
        ]
        .into(),
        intact: [SHARD].into(),
    };
    samples.value("replica-state", &replica_state);
    samples.assert_as_in_release_1("records");
}

#[test]
fn contexts_and_cursors_keep_their_text() {
    const BINDING: u64 = 157;
    let mut samples = Samples::new(Style::Positional);
    for causal_context in [
        CausalContext::default(),
        CausalContext::all_of(&record()),
        causal_context(),
    ] {
        let text = causal_context.encode(BINDING);
        assert_eq!(CausalContext::decode(&text, BINDING), Some(causal_context));
        samples.text("context", &text);
    }
    let text = cursor::encode(b"cart", BINDING);
    assert_eq!(cursor::decode(&text, BINDING).unwrap(), b"cart");
    samples.text("cursor", &text);
    samples.text("etag", &crate::types::etag(DOT));
    samples.assert_as_in_release_1("contexts");
}
