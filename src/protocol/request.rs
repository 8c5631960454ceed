//! Requests and their answers, as every protocol carries them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    CasRequest, Check, ClusterStatus, Context, Decision, Element, Insight, Library, Location,
    NamespaceSettings, NewToken, Options, Page, Plan, Read, Selection, Summary, Token, Topology,
    Ttl, Type, Value, Written, read_some,
};
use crate::{Code, Error};

/// A node refuses a field that it does not know, since to ignore a condition or an expiry would be to
/// do something else than was asked. So a field that is added later must be left out when unused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Key(KeyRequest),
    /// Keys in byte order. Answered by [`Response::Page`].
    Scan {
        namespace: String,
        #[serde(default)]
        selection: Selection,
        #[serde(default)]
        options: Options,
    },
    /// Keys in the order of their hashes, from this one on. Answered by [`Response::Page`], whose cursor is a hash.
    #[serde(rename = "sweep")]
    ScanByHash {
        namespace: String,
        from: u64,
        count: usize,
    },
    /// Answered by [`Response::Batch`], with one outcome for each operation.
    Batch {
        namespace: String,
        ops: Vec<BatchOp>,
        #[serde(default)]
        options: Options,
    },
    /// Answered by [`Response::Namespaces`].
    Namespaces,
    /// Answered by [`Response::Namespace`].
    Namespace {
        name: String,
    },
    /// Creates or changes a namespace. Answered by [`Response::Namespace`].
    PutNamespace {
        name: String,
        settings: NamespaceSettings,
    },
    /// Answered by [`Response::Namespace`], with the settings that it had.
    DropNamespace {
        name: String,
    },
    /// Answered by [`Response::Tokens`].
    Tokens,
    /// Answered by [`Response::NewToken`].
    CreateToken(Token),
    /// Answered by [`Response::Tokens`], with those that are left.
    RevokeToken {
        name: String,
    },
    /// Stores or removes a library of functions. Answered by [`Response::Count`], with how many there are.
    PutLibrary {
        name: String,
        library: Option<Library>,
    },
    /// This node's, in Prometheus's text format. Answered by [`Response::Metrics`].
    Metrics,
    /// Answered by [`Response::Insight`].
    Insight,
    /// The members, and what the cluster is doing. Answered by [`Response::Status`].
    Status,
    /// What a client needs to find a key's replicas. Answered by [`Response::Topology`].
    Topology,
    /// Starts a change of membership, and answers [`Response::Plan`] once it is decided.
    Change {
        change: Change,
        dry_run: bool,
    },
    /// Whether a node can be stopped safely. Answered by [`Response::Check`].
    Check {
        name: String,
    },
}

/// A request about one key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    pub namespace: String,
    pub key: Bytes,
    /// With this, an operation on a value is on that field of the key's map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Bytes>,
    pub op: KeyOp,
    #[serde(default)]
    pub options: Options,
}

/// A get, put or delete in a batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchOp {
    pub key: Bytes,
    pub op: KeyOp,
    #[serde(
        default,
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum KeyOp {
    /// Answered by [`Response::Read`], which has no entries if the key is absent.
    Get,
    /// Answered by [`Response::Written`].
    Put {
        value: Value,
        context: Option<Context>,
    },
    /// Answered by [`Response::Written`].
    Delete { context: Option<Context> },
    /// What each replica holds. Answered by [`Response::Location`].
    Locate,
    /// Changes the expiry of what is there. Answered by [`Response::Written`].
    Touch { ttl: Ttl },
    /// A get that leaves out the rest of each value.
    GetPart { offset: u64, length: u64 },
    /// A get from the history.
    GetAt { time: SystemTime },
    /// Answered by [`Response::Page`], newest first.
    History {
        #[serde(default)]
        selection: Selection,
    },
    /// A map's fields or a set's members. Answered by [`Response::Page`].
    List {
        of: Type,
        #[serde(default)]
        selection: Selection,
    },
    /// Changes elements together, and with a `lifetime` the expiry of the whole. Answered by [`Response::Written`].
    Change {
        of: Type,
        #[serde(default)]
        elements: Vec<Element>,
        #[serde(
            default,
            deserialize_with = "read_some",
            skip_serializing_if = "Option::is_none"
        )]
        lifetime: Option<Ttl>,
    },
    /// Deletes a map, set or counter. Answered by [`Response::Written`].
    Clear { of: Type },
    /// Answered by [`Response::Read`], which has no entries unless the set has the member.
    Contains { member: Bytes },
    /// Answered by [`Response::Count`].
    Add { by: i64 },
    /// Answered by [`Response::Count`].
    Count,
    /// A conditional request, or one on a list or sorted set. Answered by [`Response::Decision`].
    #[serde(rename = "apply")]
    Conditional(Box<CasRequest>),
    /// Removes a member of a set, so that only one client is told that it was there. Answered by [`Response::Decision`].
    Claim { member: Bytes },
    /// The rest work on a key of any type. This one is answered by [`Response::Summary`].
    Describe,
    /// Puts the value, or deletes the key. Answered by [`Response::Count`]: 1 if there was anything.
    Replace { value: Option<Value> },
    /// Answered by [`Response::Count`]: 1 if the key exists.
    Expire { ttl: Ttl },
    /// As `Change`, answered by [`Response::Count`]: how many of the elements were there.
    Assign { of: Type, elements: Vec<Element> },
}

/// An operator's change of membership.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Has this empty, single-node cluster join the one at a peer's QUIC address.
    Join { seed: String },
    /// Moves a live node's data away, after which it stops.
    Leave { name: String },
    /// Drops a node that is gone for good. `force` does so even where data may be lost.
    Remove { name: String, force: bool },
    /// Goes back to the ring from before the change that is under way.
    Abort,
}

macro_rules! responses {
    ($($variant:ident($answer:ty),)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Response {
            $($variant($answer),)*
        }

        $(impl TryFrom<Response> for $answer {
            type Error = Error;

            fn try_from(response: Response) -> Result<Self, Error> {
                let Response::$variant(answer) = response else {
                    return Err(Error::new(Code::Internal, "the node answered with the wrong kind of response").maybe_applied());
                };
                Ok(answer)
            }
        })*
    };
}

responses! {
    Read(Read),
    Written(Written),
    Page(Page),
    Count(i64),
    Decision(Decision),
    Summary(Summary),
    Batch(Vec<Outcome>),
    Namespaces(BTreeMap<String, NamespaceSettings>),
    Namespace(NamespaceSettings),
    Location(Location),
    Status(ClusterStatus),
    Topology(Topology),
    Plan(Plan),
    Check(Check),
    Tokens(Vec<Token>),
    NewToken(NewToken),
    Metrics(String),
    Insight(Insight),
}

impl Request {
    /// Whether a failure must say if the request was applied.
    pub fn is_write(&self) -> bool {
        match self {
            Self::Key(request) => request.op.is_write(),
            Self::Batch { ops, .. } => ops.iter().any(|op| op.op.is_write()),
            Self::Change { dry_run, .. } => !dry_run,
            Self::PutNamespace { .. }
            | Self::DropNamespace { .. }
            | Self::CreateToken(_)
            | Self::PutLibrary { .. }
            | Self::RevokeToken { .. } => true,
            Self::Tokens | Self::Metrics | Self::Insight => false,
            Self::Scan { .. }
            | Self::ScanByHash { .. }
            | Self::Namespaces
            | Self::Namespace { .. }
            | Self::Status
            | Self::Topology
            | Self::Check { .. } => false,
        }
    }

    pub fn options(&self) -> Option<&Options> {
        match self {
            Self::Key(KeyRequest { options, .. })
            | Self::Scan { options, .. }
            | Self::Batch { options, .. } => Some(options),
            _ => None,
        }
    }
}

impl KeyOp {
    /// The length of the values that it writes plainly.
    pub fn value_bytes(&self) -> usize {
        match self {
            Self::Put { value, .. } | Self::Replace { value: Some(value) } => value.bytes.len(),
            Self::Change { elements, .. } | Self::Assign { elements, .. } => elements
                .iter()
                .flat_map(|element| &element.value)
                .map(|value| value.bytes.len())
                .sum(),
            _ => 0,
        }
    }

    pub fn is_write(&self) -> bool {
        match self {
            Self::Conditional(step) => step.is_write(),
            Self::Put { .. }
            | Self::Delete { .. }
            | Self::Touch { .. }
            | Self::Change { .. }
            | Self::Clear { .. } => true,
            Self::Add { .. }
            | Self::Claim { .. }
            | Self::Replace { .. }
            | Self::Expire { .. }
            | Self::Assign { .. } => true,
            Self::Get
            | Self::GetPart { .. }
            | Self::GetAt { .. }
            | Self::History { .. }
            | Self::Locate => false,
            Self::List { .. } | Self::Contains { .. } | Self::Count | Self::Describe => false,
        }
    }
}

impl From<CasRequest> for KeyOp {
    fn from(step: CasRequest) -> Self {
        Self::Conditional(Box::new(step))
    }
}

/// A `Result`, as it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome<T = Response> {
    Ok(T),
    Error(Error),
}

impl<T> From<Result<T, Error>> for Outcome<T> {
    fn from(result: Result<T, Error>) -> Self {
        result.map_or_else(Self::Error, Self::Ok)
    }
}

impl<T> Outcome<T> {
    pub fn into_result(self) -> Result<T, Error> {
        match self {
            Self::Ok(answer) => Ok(answer),
            Self::Error(error) => Err(error),
        }
    }
}

/// Cuts a collection into what one request can take with ease: 1,000 items or 4 MiB.
pub fn portions<T>(mut rest: &[T], size: fn(&T) -> usize) -> Vec<&[T]> {
    let mut portions = Vec::new();
    while !rest.is_empty() {
        let sizes = rest.iter().take(1000).scan(0, |sum, item| {
            Some(*sum + size(item)).inspect(|&new| *sum = new)
        });
        let (portion, later) =
            rest.split_at(sizes.take_while(|&sum| sum <= 4 << 20).count().max(1));
        portions.push(portion);
        rest = later;
    }
    portions
}
