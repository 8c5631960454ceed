//! What clients and nodes say to each other: requests, responses, and the types inside them.
//!
//! Every front end (HTTP, QUIC, Redis, Memcached) translates what it receives to a [`Request`], and the node's
//! [`Response`] back. The native QUIC API sends the two as they are, in MessagePack. For example, a
//! put is a [`KeyRequest`] with [`KeyOp::Put`], and is answered by [`Response::Written`].
//!
//! Three rules keep clients and nodes of different releases working together:
//!
//! - The names of fields and variants are on the wire, so a rename needs `#[serde(rename)]`. Nodes
//!   also forward some of these types to each other by position, so the order of fields is fixed.
//! - A node refuses a request with a field that it does not know, because to ignore a condition or an
//!   expiry would do something other than what was asked. So a new field is left out when unused.
//! - A client ignores the fields of a response that it does not know.
//!
//! The module depends on nothing of the server, so the client builds without it.
//!
//! | Files | Job |
//! |---|---|
//! | `request`, `key_op`, `response` | What can be asked, and the answers |
//! | `value`, `listing`, `options` | Values and their versions, pages, and the options of a request |
//! | `conditional`, `list_op`, `sorted_op`, `stream_op` | The operations that Paxos decides |
//! | `large` | The manifests and uploads of large values |
//! | `wait`, `feed` | Waiting for a key to change, and a namespace's change feed |
//! | `index`, `query` | Finding documents by their content |
//! | `resend` | Sending a write again, so that it is applied once |
//! | `transaction` | Operations on several keys, all or nothing |
//! | `settings`, `quorum`, `ttl`, `history` | The settings of a namespace |
//! | `scalar`, `settings_as_written`, `region_counts`, `schema` | How a setting is read from text or a number, and described in OpenAPI |
//! | `status`, `token`, `library`, `rotation` | Administration |
//! | `partition` | The hash from a key to its partition, which clients use for routing |
//! | `limits`, `time`, `native` | Limits on size, wall-clock time, and the native API's login |

mod conditional;
mod feed;
mod history;
mod index;
mod key_op;
mod large;
mod library;
mod limits;
mod list_op;
mod listing;
pub mod native;
mod options;
mod partition;
mod query;
mod quorum;
mod region_counts;
mod request;
mod resend;
mod response;
mod rotation;
mod scalar;
#[cfg(feature = "server")]
mod schema;
mod settings;
mod settings_as_written;
mod sorted_op;
mod status;
mod stream_op;
mod time;
mod token;
mod transaction;
mod ttl;
mod value;
mod wait;

pub use conditional::{Block, CasOp, CasRequest, Condition, Decision, Modification, Piece};
pub use feed::{Changes, FeedItem, FeedPage, FeedRequest};
pub use history::History;
pub use index::{IndexDefinition, IndexStatus, IndexType};
pub use key_op::{BatchOp, Element, KeyOp, KeyRequest, PastVersion, RestoredPut};
pub use large::{Manifest, UploadOp, UploadTerms, check_max_value, not_for_large_values};
pub use library::Library;
pub use limits::{
    DEFAULT_TIMEOUT, MAX_ITEMS, MAX_KEY, MAX_LARGE_VALUE, MAX_TIMEOUT, MAX_VALUE, portions,
};
pub use list_op::ListOp;
pub use listing::{Item, Page, Selection};
pub use options::Options;
pub use partition::{MAX_PARTITIONS, NamespaceId, Partition, hash_of, preferred_replica};
pub use query::{Aggregate, Filter, IndexValue, QueryRequest, Totals};
pub use quorum::{Quorum, QuorumSetting, RegionalQuorum};
pub use region_counts::RegionCounts;
pub use request::{Change, Request};
pub use resend::{CasTicket, Pace, Resender, TimeReading};
pub use response::{Failure, Outcome, Response, Transacted};
pub use rotation::{Rotated, Rotation};
pub use scalar::read_some;
#[cfg(feature = "server")]
pub use settings::database_number;
pub use settings::{Conflicts, DEFAULT_NAMESPACE, NamespaceSettings, Storage};
pub use sorted_op::{Edge, Extent, Rule, SortedOp};
pub use status::{
    Check, ClusterStatus, HeldVersion, Insight, Location, NodeState, NodeStatus, NodeTraffic,
    NotableKey, Plan, PlannedShare, RegionStatus, RegionTopology, ReplicaStatus, TicketTerms,
    Topology, Transfer,
};
pub use stream_op::{STREAM_ENTRY, STREAM_SUMMARY, StreamOp};
pub use time::WallTime;
pub use token::{Limits, NewToken, Permission, StoredToken, Token};
pub use transaction::{Guard, KeyState, Operation, Transaction};
pub use ttl::Ttl;
pub use value::{Context, Entry, Read, Summary, Type, Value, Written};
pub use wait::{Until, Wait, check_wait};
