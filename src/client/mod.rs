//! The Rust client.
//!
//! A [`Client`] turns each call into a [`Request`](crate::protocol::Request), and sends it either
//! to a cluster over QUIC or to a [`Backend`], such as a node in the same process.
//!
//! Over QUIC, the client keeps a copy of the ring and sends each request straight to a replica of
//! its key. It relies on two rules:
//!
//! - Any node can serve any request. So a stale ring costs one more hop, and never a wrong answer.
//! - A write is resent only if it is known not to have been applied, since a write that is applied
//!   twice leaves a sibling or overwrites a later one. A read can always be resent.
//!
//! For example, suppose that a key's first replica has frozen. A put finds that the node has been
//! quiet, pings it, gets no answer, and goes to the second replica. Had the node frozen just after
//! the put was sent, the put would fail with [`Applied::Unknown`](crate::Applied::Unknown).
//!
//! | Files | Job |
//! |---|---|
//! | `handle`, `builder`, `backend` | `Client` itself, how it connects, and where its requests go |
//! | `values`, `batch`, `namespaces` | Plain reads and writes, and managing namespaces |
//! | `upload`, `download`, `patience` | Large values, piece by piece |
//! | `collections` | Maps, sets and counters, which are CRDTs |
//! | `conditional`, `lock` | Conditional writes, and a lock made of them |
//! | `list`, `sorted_set`, `sorted_range`, `sequence` | Lists and sorted sets, and what they share |
//! | `transaction` | Transactions over several keys |
//! | `waiting`, `feed` | Waiting for a key to change, and following a namespace's changes |
//! | `indexes`, `query` | Finding documents by their content |
//! | `recovery` | Taking back quarantined records |
//! | `cluster` | Failover: which node is next, and whether a request may be resent |
//! | `routes` | From a key to its replicas |
//! | `remote_node`, `dialer` | One node's connection and health, and how it is dialed |

mod backend;
mod batch;
mod builder;
mod cluster;
mod collections;
mod conditional;
mod dialer;
mod download;
mod feed;
mod handle;
mod indexes;
mod list;
mod lock;
mod namespaces;
mod patience;
mod query;
mod recovery;
mod remote_node;
mod routes;
mod sequence;
mod sorted_range;
mod sorted_set;
mod transaction;
mod upload;
mod values;
mod waiting;

#[cfg(feature = "server")]
pub use backend::Backend;
pub use batch::{Answer, Batch};
pub use builder::ClientBuilder;
pub use collections::{Counter, Map, Set};
pub use conditional::Committed;
pub use download::{Download, Downloads};
pub use feed::Feed;
pub use handle::Client;
pub use list::List;
pub use lock::Lock;
pub use query::Query;
pub use sorted_range::SortedRange;
pub use sorted_set::{ScoreCondition, ScoredMember, SortedSet};
#[cfg(feature = "server")]
pub use transaction::new_idempotency_key;
pub use upload::Upload;
