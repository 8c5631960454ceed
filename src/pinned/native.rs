//! What clients and nodes say to each other on the native API.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::Samples;
use crate::protocol::native::{Login, Welcome};
use crate::protocol::{
    BatchOp, CasOp, CasRequest, Change, Check, ClusterStatus, Decision, Edge, Element, Extent,
    HeldVersion, Insight, KeyOp, KeyRequest, Library, ListOp, Location, NewToken, NodeState,
    NodeStatus, NodeTraffic, NotableKey, Outcome, Permission, Piece, Plan, PlannedShare,
    ReplicaStatus, Request, Response, Rule, SortedOp, Summary, Token, Topology, Transfer, WallTime,
};
use crate::quic::Style;
use crate::{
    Applied, Code, Condition, Conflicts, Context, Entry, Error, History, Item, NamespaceSettings,
    Options, Page, Quorum, Read, Selection, Storage, Ttl, Type, Value, Written,
};

const TTL: Ttl = Ttl::For(Duration::from_secs(90));

fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::new(seconds, 5000)
}

fn value() -> Value {
    Value::new("milk").with_content_type("text/plain")
}

fn context() -> Context {
    Context::from("context".to_owned())
}

fn options() -> Options {
    Options {
        idempotency_key: None,
        regional_r: None,
        regional_w: None,
        r: Some(Quorum::Count(1)),
        w: Some(Quorum::All),
        sloppy: Some(true),
        timeout: Some(Duration::from_millis(1500)),
        ttl: Some(TTL),
    }
}

fn selection() -> Selection {
    Selection {
        prefix: "p".into(),
        start: "a".into(),
        end: "z".into(),
        reverse: true,
        limit: Some(10),
        cursor: Some("cursor".into()),
        values: false,
        own_expiries: false,
    }
}

fn settings() -> NamespaceSettings {
    NamespaceSettings {
        transactions: None,
        changes: None,
        max_value: None,
        regional_r: None,
        regional_w: None,
        regions: None,
        n: Some(3),
        r: Some(Quorum::Count(1)),
        w: Some(Quorum::Majority),
        sloppy: Some(true),
        sync: Some(false),
        conflicts: Some(Conflicts::Latest),
        ttl: Some(TTL),
        history: Some(History::Within(Duration::from_secs(3600))),
        storage: Some(Storage::Memory),
        max_bytes: Some(4096),
    }
}

fn token() -> Token {
    Token::new("shop".into(), Permission::Write, vec!["carts".into()])
}

fn entry() -> Entry {
    Entry {
        value: value(),
        etag: "1-2".into(),
        expires: Some(time(2)),
        time: Some(time(1)),
    }
}

pub fn step() -> CasRequest {
    CasRequest {
        op: CasOp::Put(value()),
        conditions: vec![Condition::Absent],
        return_previous: true,
        lenient: false,
        ticket: None,
    }
}

pub fn decision() -> Decision {
    Decision {
        met: true,
        existed: false,
        revision: 513,
        etag: Some("1-2".into()),
        context: context(),
        entries: vec![entry()],
        number: Some(-5),
        pieces: vec![Piece {
            bytes: "member".into(),
            score: Some(1.5),
        }],
    }
}

/// Nodes forward these to each other too, in the other style.
pub fn add_conditional_operations(samples: &mut Samples) {
    let item = || Bytes::from("item");
    samples.variants(
        "operation",
        [
            CasOp::Read,
            CasOp::Put(value()),
            CasOp::Delete(Type::List),
            CasOp::Touch(Type::Value, TTL),
            CasOp::Add {
                by: -1,
                min: Some(0),
            },
            CasOp::Append(item()),
            CasOp::List(ListOp::Range { start: 0, stop: -1 }),
            CasOp::Sorted(SortedOp::Pop {
                highest: true,
                count: 2,
            }),
            CasOp::DropExpired(WallTime(7)),
        ],
    );
    samples.variants(
        "condition",
        [
            Condition::Absent,
            Condition::Present,
            Condition::Matches(vec!["1-2".into()]),
        ],
    );
    samples.variants(
        "list",
        [
            ListOp::Range { start: 1, stop: -2 },
            ListOp::Push {
                front: true,
                items: vec![item()],
            },
            ListOp::Pop {
                front: false,
                count: 2,
            },
            ListOp::Rotate {
                from_front: true,
                to_front: false,
            },
            ListOp::Set {
                index: -1,
                item: item(),
            },
            ListOp::Insert {
                before: true,
                pivot: "pivot".into(),
                item: item(),
            },
            ListOp::Remove {
                count: -2,
                item: item(),
            },
            ListOp::Trim { start: 1, stop: -2 },
        ],
    );
    let rule = Rule {
        only_new: true,
        only_old: false,
        only_higher: true,
        only_lower: false,
    };
    let other_rule = Rule {
        only_new: true,
        only_old: true,
        only_higher: false,
        only_lower: false,
    };
    samples.variants(
        "sorted-set",
        [
            SortedOp::Add {
                members: vec![(item(), 1.5)],
                rule,
            },
            SortedOp::Increment {
                member: item(),
                by: -0.5,
                rule: other_rule,
            },
            SortedOp::Remove {
                members: vec![item()],
            },
            SortedOp::RemoveRange {
                extent: Extent::Ranks(0, -1),
            },
            SortedOp::Pop {
                highest: true,
                count: 2,
            },
            SortedOp::Scores {
                members: vec![item()],
            },
            SortedOp::Rank {
                member: item(),
                reverse: true,
            },
            SortedOp::Range {
                extent: Extent::Ranks(0, -1),
                reverse: true,
                offset: 1,
                limit: 2,
            },
        ],
    );
    samples.variants(
        "range",
        [
            Extent::Ranks(1, -2),
            Extent::Scores(Edge::Including(1.5), Edge::Highest),
            Extent::Members(Edge::Lowest, Edge::Excluding(item())),
        ],
    );
    samples.variants(
        "bound",
        [
            Edge::Lowest,
            Edge::Including(1.5),
            Edge::Excluding(2.5),
            Edge::Highest,
        ],
    );
}

#[test]
fn native_requests_keep_their_bytes() {
    let mut samples = Samples::new(Style::Named);
    samples.value(
        "login",
        &Login {
            token: Some("rkv_0".into()),
        },
    );

    let name = || "carts".to_owned();
    let key = KeyRequest {
        namespace: name(),
        key: "cart".into(),
        field: Some("field".into()),
        op: KeyOp::Get,
        options: options(),
    };
    let batch_op = BatchOp {
        key: "cart".into(),
        op: KeyOp::Get,
        ttl: Some(TTL),
    };
    let library = Library {
        source: "#!lua name=tools".into(),
        functions: vec!["echo".into()],
    };
    samples.variants(
        "request",
        [
            Request::Key(key.clone()),
            Request::Key(KeyRequest {
                field: None,
                options: Options::default(),
                ..key
            }),
            Request::Scan {
                namespace: name(),
                selection: selection(),
                options: options(),
            },
            Request::ScanByHash {
                namespace: name(),
                from: 1,
                count: 2,
            },
            Request::Batch {
                namespace: name(),
                ops: vec![batch_op],
                options: options(),
            },
            Request::Namespaces,
            Request::Namespace { name: name() },
            Request::PutNamespace {
                name: name(),
                settings: settings(),
            },
            Request::PutNamespace {
                name: name(),
                settings: NamespaceSettings::default(),
            },
            Request::DropNamespace { name: name() },
            Request::Tokens,
            Request::CreateToken(token()),
            Request::RevokeToken { name: name() },
            Request::PutLibrary {
                name: name(),
                library: Some(library),
            },
            Request::Metrics,
            Request::Insight,
            Request::Status,
            Request::Topology,
            Request::Change {
                change: Change::Abort,
                dry_run: true,
            },
            Request::Check { name: name() },
        ],
    );

    let elements = || {
        vec![Element {
            name: "field".into(),
            value: Some(value()),
            context: Some(context()),
        }]
    };
    samples.variants(
        "key",
        [
            KeyOp::Get,
            KeyOp::Put {
                value: value(),
                context: Some(context()),
            },
            KeyOp::Delete { context: None },
            KeyOp::Locate,
            KeyOp::Touch { ttl: Ttl::Forever },
            KeyOp::GetPart {
                offset: 1,
                length: 2,
            },
            KeyOp::GetAt { time: time(1) },
            KeyOp::History {
                selection: selection(),
            },
            KeyOp::List {
                of: Type::Map,
                selection: selection(),
            },
            KeyOp::Change {
                of: Type::Map,
                elements: elements(),
                lifetime: Some(TTL),
            },
            KeyOp::Clear { of: Type::Counter },
            KeyOp::Contains {
                member: "member".into(),
            },
            KeyOp::Add { by: -5 },
            KeyOp::Count,
            KeyOp::Conditional(Box::new(step())),
            KeyOp::Claim {
                member: "member".into(),
            },
            KeyOp::Describe,
            KeyOp::Replace {
                value: Some(value()),
            },
            KeyOp::Expire {
                ttl: Ttl::Until(time(2)),
            },
            KeyOp::Assign {
                of: Type::Set,
                elements: elements(),
            },
        ],
    );
    samples.variants(
        "change",
        [
            Change::Join {
                seed: "n1:7400".into(),
            },
            Change::Leave { name: "n1".into() },
            Change::Remove {
                name: "n1".into(),
                force: true,
            },
            Change::Abort,
        ],
    );
    samples.variants("quorum", [Quorum::Majority, Quorum::All, Quorum::Count(2)]);
    samples.variants(
        "access",
        [Permission::Read, Permission::Write, Permission::Admin],
    );
    samples.variants("conflicts", [Conflicts::Siblings, Conflicts::Latest]);
    samples.variants("storage", [Storage::Disk, Storage::Memory]);
    add_conditional_operations(&mut samples);
    samples.assert_as_in_release_1("native-requests");
}

#[test]
fn native_responses_keep_their_bytes() {
    let mut samples = Samples::new(Style::Named);
    samples.value(
        "welcome",
        &Outcome::Ok(Welcome {
            version: "0.1.0".into(),
        }),
    );
    let error = Error::new(Code::Unavailable, "why");
    samples.variants(
        "outcome",
        [
            Outcome::Ok(Response::Count(1)),
            Outcome::Error(error.clone()),
        ],
    );

    let item = Item {
        name: "cart".into(),
        holds: Type::Value,
        entries: vec![entry()],
        context: Some(context()),
    };
    let held = HeldVersion {
        etag: "1-2".into(),
        bytes: 4,
        preview: "milk".into(),
    };
    let copy = ReplicaStatus {
        name: "n1".into(),
        alive: true,
        versions: 1,
        digest: Some("ab".into()),
        held: vec![held],
    };
    let node = NodeStatus {
        name: "n1".into(),
        alive: true,
        state: NodeState::Active,
        zone: Some("eu".into()),
        weight: 2,
        share: 0.25,
        address: "n1:7400".into(),
        records: Some(3),
        tombstones: Some(4),
        hints: Some(5),
        memory_bytes: Some(6),
        compared_seconds_ago: Some(7),
        transfer: Some(Transfer {
            done: 8,
            total: 9,
            bytes: 10,
        }),
        clock_offset_seconds: None,
        region: None,
    };
    let status = ClusterStatus {
        level: None,
        regions: Vec::new(),
        settled: true,
        epoch: 1,
        node: "n1".into(),
        cluster: Some("3d".into()),
        partitions: 8,
        replicas: 3,
        round: 2,
        nodes: vec![node],
        waiting: vec!["n2 is down".into()],
    };
    let topology = Topology {
        epoch: 1,
        addresses: vec!["n1:7400".into()],
        namespaces: vec![("carts".into(), 2, 3)],
        preference: vec![vec![0]],
        tickets: None,
        regions: Vec::new(),
    };
    let plan = Plan {
        epoch: 1,
        shares: vec![PlannedShare {
            name: "n1".into(),
            before: 0.5,
            after: 0.25,
        }],
        moved_copies: 2,
        total_copies: 3,
        moved_bytes: 4,
        warnings: vec!["why".into()],
    };
    let insight = Insight {
        owners: vec!["n1".into()],
        latency_bounds: vec![0.5],
        traffic: vec![NodeTraffic {
            name: "n1".into(),
            requests: 1,
            failures: 2,
            latencies: vec![3],
        }],
        hottest: vec![NotableKey {
            namespace: "carts".into(),
            key: Some("cart".into()),
            key_base64: None,
            amount: 4.5,
        }],
        largest: vec![NotableKey {
            namespace: "carts".into(),
            key: None,
            key_base64: Some("/w==".into()),
            amount: 5.0,
        }],
    };
    samples.variants(
        "response",
        [
            Response::Read(Read {
                entries: vec![entry()],
                context: context(),
                sloppy: true,
            }),
            Response::Written(Written {
                context: context(),
                etag: Some("1-2".into()),
                sloppy: true,
            }),
            Response::Page(Page {
                items: vec![item],
                cursor: Some("cursor".into()),
            }),
            Response::Count(-5),
            Response::Decision(decision()),
            Response::Summary(Summary {
                holds: Some(Type::Map),
                expires: Some(time(2)),
            }),
            Response::Batch(vec![Outcome::Ok(Response::Count(1)), Outcome::Error(error)]),
            Response::Namespaces(BTreeMap::from([("carts".into(), settings())])),
            Response::Namespace(settings()),
            Response::Location(Location {
                partition: 5,
                replicas: vec![copy],
            }),
            Response::Status(status),
            Response::Topology(topology),
            Response::Plan(plan),
            Response::Check(Check {
                safe: false,
                reasons: vec!["why".into()],
            }),
            Response::Tokens(vec![token()]),
            Response::NewToken(NewToken {
                token: "rkv_0".into(),
                about: token(),
            }),
            Response::Metrics("ringkv_ready 1".into()),
            Response::Insight(insight),
        ],
    );
    samples.variants(
        "state",
        [
            NodeState::Joining,
            NodeState::Active,
            NodeState::Leaving,
            NodeState::Removing,
        ],
    );
    samples.variants("applied", [Applied::No, Applied::Unknown]);

    // Release 1 reads a type or a code that it does not know as `Other`, so these two may grow.
    samples.value(
        "types",
        &[
            Type::Value,
            Type::Map,
            Type::Set,
            Type::Counter,
            Type::List,
            Type::SortedSet,
        ],
    );
    samples.value(
        "codes",
        &[
            Code::BadRequest,
            Code::BadContext,
            Code::BadQuorum,
            Code::Unsupported,
            Code::UnknownRoute,
            Code::BadMethod,
            Code::SlowRequest,
            Code::Unauthorized,
            Code::Forbidden,
            Code::KeyNotFound,
            Code::UnknownNamespace,
            Code::UnknownNode,
            Code::UnknownToken,
            Code::TooLarge,
            Code::TooManySiblings,
            Code::WrongType,
            Code::Overflow,
            Code::NotANumber,
            Code::ConditionFailed,
            Code::BadCursor,
            Code::BadRange,
            Code::Refused,
            Code::NotMember,
            Code::Unavailable,
            Code::Overloaded,
            Code::DeadlinePassed,
            Code::DiskFull,
            Code::Internal,
        ],
    );
    samples.assert_as_in_release_1("native-responses");
}
