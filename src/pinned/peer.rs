//! What nodes send each other, the cluster configuration, and the texts that clients keep.
//!
//! Neighbouring fields of one type have different values, so that a swap shows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Samples;
use crate::env::WallTime;
use crate::replica::{Index, Standing};
use crate::ring::{
    ClusterId, Conflicts, Document, History, Level, Library, Member, MemberState, NamespaceId, NamespaceSettings, NodeId,
    Partition, Quorum, Shard, Storage, Token, TokenHash, Ttl, favourite,
};
use crate::storage::DiskError;
use crate::storage::format::{self, Generation};
use crate::transport::quic::frame::{Frame, Style};
use crate::transport::{
    Activity, Admission, Answer, Application, Ask, Ballot, Boot, Call, Census, Demand, Edition, Kept, MemoryAsk, Notable, Peek,
    Progress, Prospect, Query, Receipt, Refusal, ReplicaAsk, Reply, Report, Sheet, Span, Stamp, Ticket, Write,
};
use crate::types::cursor;
use crate::version::{
    Action, Actor, Address, Dot, Edit, Kind, Lease, Payload, Proposal, Record, Records, Role, Round, Seen, Version, Window,
};
use crate::{Code, Error};

const SHARD: Shard = Shard { namespace: NamespaceId(3), partition: Partition(5) };
const STAMP: Stamp = Stamp { ring_epoch: 7, round: Round(11) };
const EDITION: Edition = Edition { epoch: 13, hash: 17 };
const BALLOT: Ballot = Ballot { counter: 19, nonce: 23 };
const DOT: Dot = Dot { counter: 29, actor: Actor(31) };
const LEASE: Lease = Lease { serial: 37, until: Some(WallTime(41)) };
const TICKET: Ticket = Ticket { life: 43, number: 47 };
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
    record.add(Version { dot: DOT, payload: payload(), lease: Lease::default() }, Round(2));
    let mut long = Payload::value(vec![b'x'; 600].into(), None);
    long.traits.era = 4;
    long.traits.time = Some(WallTime(53));
    record.add(Version { dot: Dot { counter: 59, ..DOT }, payload: long, lease: LEASE }, Round(3));
    record
}

fn records() -> Records {
    vec![(address(), record())]
}

/// It covers the later sibling alone, and so has a loose dot.
fn seen() -> Seen {
    Seen::of(&record(), |version| version.dot != DOT)
}

fn vote() -> Record {
    let mut decided = Record::default();
    decided.decide(513, Some((payload(), LEASE)), Round(2));
    let proposal = Proposal { revision: 513, records: vec![(address(), decided)] };
    let mut vote = Record::default();
    vote.promise(768, Round(3));
    vote.propose(512, Some(&proposal), Round(2));
    vote
}

fn window() -> Window {
    Window { start: Address::head(b"a"), end: Address::head(b"z"), reverse: true, limit: 100 }
}

fn member(name: &str) -> Member {
    Member {
        name: name.into(),
        zone: Some("eu".into()),
        weight: 2,
        address: format!("{name}:7400").into(),
        state: MemberState::Joining { replaces: None },
    }
}

/// In the middle of a ring change, with something of every kind.
fn document() -> Arc<Document> {
    let mut document = Document::found(ClusterId(61), NodeId(1), member("n1"), 8, 3);
    document.epoch = 2;
    document.admit(NodeId(2), member("n2"), None).unwrap();
    document.epoch = 3;
    document.finish_change();
    document.epoch = 4;
    document.admit(NodeId(3), member("n3"), None).unwrap();
    document.epoch = 5;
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
    document.put_namespace("carts", &carts).unwrap();
    let cache = NamespaceSettings { storage: Some(Storage::Memory), ..NamespaceSettings::default() };
    document.put_namespace("cache", &cache).unwrap();
    let token = Token { name: "shop".into(), access: Level::Write, namespaces: vec!["carts".into()] };
    document.add_token(TokenHash::of("rkv_0"), &token).unwrap();
    let library = Library { source: "#!lua name=tools".into(), functions: vec!["echo".into()] };
    document.put_library("tools", Some(&library)).unwrap();
    document.epoch = 6;
    document.expected_nodes = 9;
    Arc::new(document)
}

fn kept() -> Kept {
    Kept { id: 67, payload: Some(payload()), lease: LEASE }
}

fn report() -> Report {
    Report {
        stamp: STAMP,
        boot: Boot(1),
        filled_for: 2,
        round_done: Some(BTreeMap::from([(NodeId(3), Boot(4))])),
        census: Some(Census { records: 5, tombstones: 6, floors: 7, conflicts: 8, untidy: 9, bytes: 10 }),
        strays: 11,
        refilling: 12,
        hints: 13,
        memory_bytes: 14,
        compared: Some(WAIT),
        transfer: Some(Progress { done: 15, total: 16, bytes: 17 }),
        troubles: vec!["cannot copy from n2".into()],
    }
}

#[test]
fn requests_between_nodes_keep_their_bytes() {
    let mut samples = Samples::new(Style::Positional);
    let call = Call { edition: EDITION, stamp: STAMP, ask: Ask::Ping };
    samples.value("call", &call);
    samples.bytes("frame", Frame::new(&call, Style::Positional).unwrap().with_id(71).bytes());

    // It spares a sibling, and so names a version that the minter must have.
    let edit = Edit::of_head(address(), &record(), |version| version.dot == DOT, Action::Delete);
    let write = Write { shard: SHARD, edits: vec![edit], sync: true, not_after: Some(WallTime(73)) };
    let application = Application { member: member("n4"), replace: Some("n1".into()), dry_run: true };
    samples.variants("request", [
        Ask::Ping,
        Ask::Probe { pledge: true },
        Ask::Join(Box::new(application)),
        Ask::Document,
        Ask::Prepare(BALLOT),
        Ask::Accept(BALLOT, document()),
        Ask::Write(Box::new(write), Demand { quorum: Quorum::Majority, sloppy: true }, WAIT),
        Ask::Step(Bytes::from("request"), WAIT),
        Ask::Replica(ReplicaAsk::Leaves(SHARD)),
        Ask::Report,
        Ask::Activity,
    ]);

    let query = Query { spots: vec![address()], window: Some(window()), outline: true };
    let span = Span { shard: SHARD, leaves: 0b101, after: Some(Address::head(b"a")), until: Some(Address::head(b"z")) };
    samples.variants("replica", [
        ReplicaAsk::Read { shard: SHARD, address: address(), known: Some(79), outline: false },
        ReplicaAsk::Browse(SHARD, Box::new(query)),
        ReplicaAsk::Scan { namespace: SHARD.namespace, window: Box::new(window()), outline: true },
        ReplicaAsk::Store { shard: SHARD, records: records(), sync: true },
        ReplicaAsk::Promise { shard: SHARD, address: address(), ballot: 768, known: Some(79) },
        ReplicaAsk::Accept { shard: SHARD, address: address(), vote: vote() },
        ReplicaAsk::Memory(SHARD, address(), Box::new(MemoryAsk::Touch(67, LEASE))),
        ReplicaAsk::Groups(Boot(83)),
        ReplicaAsk::Roots(vec![SHARD]),
        ReplicaAsk::Leaves(SHARD),
        ReplicaAsk::Fetch { span, known: vec![89, 97] },
        ReplicaAsk::Lacks { shard: SHARD, digests: vec![(address(), 101)] },
    ]);
    samples.variants("memory", [
        MemoryAsk::Peek { known: Some(67), outline: true },
        MemoryAsk::Keep(vec![(NodeId(1), TICKET)], kept()),
        MemoryAsk::Touch(67, LEASE),
    ]);
    samples.variants("action", [
        Action::Delete,
        Action::Put(payload(), LEASE),
        Action::Supplant(payload(), LEASE),
        Action::Mark(Role::Map, 4, LEASE),
        Action::Lifetime(4, LEASE),
        Action::Add(-5, 4),
        Action::Touch(vec![DOT], LEASE),
    ]);
    samples.variants("role", [
        Role::Value, Role::Map, Role::Set, Role::Counter, Role::Lifetime, Role::List, Role::SortedSet, Role::Proposal,
    ]);
    samples.assert_as_in_release_1("peer-requests");
}

#[test]
fn responses_between_nodes_keep_their_bytes() {
    let mut samples = Samples::new(Style::Positional);
    samples.value("reply", &Reply { edition: EDITION, outcome: Ok(Answer::Done) });
    samples.value("reply", &Reply { edition: EDITION, outcome: Err(Refusal::Behind) });

    let receipt = Receipt { seen: seen(), dot: Some(DOT), counter: Some(record()), sloppy: true };
    let sheet = Sheet { records: records(), cut: Some(address()), refilling: vec![Partition(5)], clock: WallTime(103) };
    let notable = |amount| vec![Notable { namespace: NamespaceId(3), key: "cart".into(), amount }];
    let activity = Activity { requests: 1, failures: 2, latencies: vec![3, 4], hottest: notable(5.5), largest: notable(6.0) };
    samples.variants("response", [
        Answer::Done,
        Answer::Probed(Prospect::Member),
        Answer::Admitted(Admission { document: document(), round: Round(2), stored_bytes: 107 }),
        Answer::Document(document()),
        Answer::Promised(Some((BALLOT, document()))),
        Answer::Written(Box::new(receipt)),
        Answer::Decided(Bytes::from("response")),
        Answer::Outbid(768),
        Answer::Copy { record: Some(record()), whole: true },
        Answer::Sheet(Box::new(sheet)),
        Answer::Peeked(Box::new(Peek { ticket: TICKET, item: Some(kept()) })),
        Answer::Groups(Boot(83), vec![109, 113], WallTime(127)),
        Answer::Roots(vec![(131, true), (137, false)], 139),
        Answer::Leaves(vec![149, 151]),
        Answer::Chunk { records: records(), resume: Some(address()) },
        Answer::Lacking(vec![0, 2]),
        Answer::Report(Box::new(report())),
        Answer::Activity(Box::new(activity)),
    ]);
    samples.variants("seed", [Prospect::Member, Prospect::Willing(NodeId(1)), Prospect::Unwilling]);
    samples.variants("error", [
        Refusal::Stale(Round(2)),
        Refusal::Behind,
        Refusal::UnknownCaller,
        Refusal::Forked,
        Refusal::Surveying,
        Refusal::Outvoted(BALLOT),
        Refusal::Outbid(768),
        Refusal::Disk(DiskError::Full),
        Refusal::Rejected(Error::new(Code::WrongType, "why").maybe_applied()),
    ]);
    samples.variants("disk", [DiskError::Full, DiskError::Busy, DiskError::Failed("why".into())]);
    samples.assert_as_in_release_1("peer-responses");
}

/// Nodes compare the hashes of their configurations, so its bytes must not differ at all.
#[test]
fn the_cluster_configuration_keeps_its_bytes() {
    let mut samples = Samples::new(Style::Positional);
    samples.value("configuration", &document());
    samples.value("hash", &document().hash());
    samples.variants("member", [
        MemberState::Joining { replaces: Some(NodeId(1)) },
        MemberState::Active,
        MemberState::Leaving,
        MemberState::Gone,
    ]);
    samples.assert_as_in_release_1("cluster");
}

/// What two releases must compute alike, to find and compare the same records.
#[test]
fn addresses_digests_and_notes_keep_their_bytes() {
    let mut samples = Samples::new(Style::Positional);
    for kind in [Kind::Field, Kind::Member, Kind::History, Kind::Node, Kind::Debris] {
        samples.value("address", &Address::under(kind, b"cart").join(b"name"));
    }
    samples.value("address", &address());
    samples.value("address", &Address::floor());
    samples.value("digest", &record().digest(&address()));
    samples.value("partition", &Partition::of(NamespaceId(3), b"cart", 1024));
    samples.value("preferred-replica", &favourite(b"cart", 7));

    let key = format::record_key(Generation(2), SHARD, address().as_bytes());
    samples.bytes("stored-key", &key);
    samples.bytes("stored-record", &format::encode(&key, &record(), 0));
    let standing = Standing {
        generation: Generation(2),
        stamp: STAMP,
        unfinished: Round(12),
        filled_for: 6,
        refill: [SHARD, Shard { partition: Partition(6), ..SHARD }].into(),
        losses: 4,
        indexes: [(NamespaceId(0), Index::Building), (NamespaceId(3), Index::Complete)].into(),
        intact: [SHARD].into(),
    };
    samples.value("replica-state", &standing);
    samples.assert_as_in_release_1("records");
}

#[test]
fn contexts_and_cursors_keep_their_text() {
    const BINDING: u64 = 157;
    let mut samples = Samples::new(Style::Positional);
    for seen in [Seen::default(), Seen::all_of(&record()), seen()] {
        let text = seen.encode(BINDING);
        assert_eq!(Seen::decode(&text, BINDING), Some(seen));
        samples.text("context", &text);
    }
    let text = cursor::encode(b"cart", BINDING);
    assert_eq!(cursor::decode(&text, BINDING).unwrap(), b"cart");
    samples.text("cursor", &text);
    samples.text("etag", &crate::types::etag(DOT));
    samples.assert_as_in_release_1("contexts");
}
