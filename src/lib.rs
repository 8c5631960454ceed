//! A masterless, Dynamo-style key-value store.
//!
//! Each key lives on N replicas of a hash ring, and any node serves any request. Concurrent writes
//! are kept as siblings, maps, sets and counters merge as CRDTs, and conditional writes are
//! linearizable.
//!
//! [`Client`] is the way in:
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let ca = std::fs::read("ringkv-data/ca.pem")?;
//! let client = ringkv::Client::connect(["127.0.0.1:7400"], ca).await?;
//!
//! client.put("greeting", "hello", None).await?;
//! let read = client.get("greeting").await?;
//! assert_eq!(read.entries[0].value.bytes, "hello");
//!
//! // With the read's context, a write replaces only the versions that the read returned.
//! client.put("greeting", "hi", Some(read.context)).await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! The default feature `server` adds `Node`, which runs a member of a cluster inside your program,
//! and the `ringkv` command. With `default-features = false`, the crate is the client alone.
//!
//! # Architecture
//!
//! Each module imports only those above it. The first four make up the client.
//!
//! | Module | Job |
//! |---|---|
//! | `error` | The error that a request can end in |
//! | `protocol` | Requests and responses, as clients and nodes exchange them |
//! | `quic` | Calls and replies over QUIC |
//! | `client` | The Rust client, with routing and failover |
//! | `env` | The clock, randomness and tasks, which the simulator replaces |
//! | `version` | Dots, vector clocks, records and their merge |
//! | `document` | What indexes find in JSON values and maps |
//! | `ring` | The placement of partitions on nodes, and quorum arithmetic |
//! | `config` | The cluster config: members, rings, namespaces and tokens |
//! | `storage` | Group commit, the write-ahead log and the storage engines |
//! | `transport` | Messages between nodes |
//! | `cluster` | Agreeing on the cluster config, and detecting failures |
//! | `replica` | One node's copies of the data, with their Merkle trees |
//! | `coordinator` | Quorum reads and writes |
//! | `repair` | Anti-entropy, hinted handoff, transfers and reaping |
//! | `types` | What a key holds: values, CRDTs, lists and streams. Also transactions, queries and the change feed |
//! | `api` | HTTP, QUIC, and the protocols of Redis and Memcached, each translated to `protocol` |
//! | `node` | The wiring of one node |
//! | `cli` | The `ringkv` command |

// The modules that allow `missing_docs` reach the outside only through `internal`. The build of the
// client alone has no `internal`, so there the lint covers exactly the public part of `protocol`.
#![warn(missing_docs)]

mod error;

#[cfg_attr(feature = "server", allow(missing_docs))]
#[cfg_attr(
    not(feature = "server"),
    allow(dead_code, unused_imports, reason = "only nodes use some of it")
)]
mod protocol;

#[cfg_attr(
    not(feature = "server"),
    allow(dead_code, unused_imports, reason = "only nodes use some of it")
)]
mod quic;

mod client;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod env;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod version;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod document;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod ring;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod config;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod storage;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod transport;

#[cfg(feature = "server")]
mod cluster;

#[cfg(feature = "server")]
mod replica;

#[cfg(feature = "server")]
mod coordinator;

#[cfg(feature = "server")]
mod repair;

#[cfg(feature = "server")]
mod types;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod api;

// The files of `Node`, `NodeError` and `Settings` turn the lint on again.
#[cfg(feature = "server")]
#[allow(missing_docs)]
mod node;

#[cfg(feature = "server")]
#[allow(missing_docs)]
mod cli;

#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;

#[cfg(test)]
mod pinned;

pub use client::{
    Answer, Batch, Client, ClientBuilder, Committed, Counter, Download, Downloads, Feed, List,
    Lock, Map, Query, ScoreCondition, ScoredMember, Set, SortedRange, SortedSet, Upload,
};
pub use error::{Applied, Code, Error};
#[cfg(feature = "server")]
pub use node::{Node, NodeError, Settings};
pub use protocol::{
    Aggregate, Changes, Condition, Conflicts, Context, Entry, FeedItem, FeedPage, History,
    IndexDefinition, IndexStatus, IndexType, IndexValue, Item, NamespaceSettings, Options, Page,
    Quorum, Read, RegionalQuorum, Selection, Storage, Totals, Ttl, Type, Value, Written,
};

/// What the simulator and the chaos tests need. This is no part of the public API, and changes
/// without notice.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod internal {
    pub use crate::api::*;
    pub use crate::cli::main as run_command_line;
    pub use crate::cli::transfer::archive::ArchiveEntry;
    pub use crate::cli::transfer::simulated::{back_up, entries_in, restore_as};
    pub use crate::client::Backend;
    pub use crate::cluster::Release;
    pub use crate::config::{ClusterConfig, Level};
    pub use crate::coordinator::Waiter;
    pub use crate::env::{Bug, Env, Host, InFlight, Mark};
    pub use crate::node::{
        Core, Exit, Formation, IndexFaults, MemberSettings, StoredConfig, StoredRecord, Tuning,
        inspect, inspect_config, inspect_identity, inspect_indexes, inspect_is_replica,
    };
    pub use crate::protocol::*;
    pub use crate::quic::frame::Style;
    pub use crate::quic::{NetError, Secret};
    pub use crate::ring::{ClusterId, DEFAULT_REGION, NodeId};
    pub use crate::storage::{
        DataDir, Direction, Disk, DiskError, EngineKind, KeyRange, MemoryDisk, Visitor, Write,
    };
    pub use crate::transport::{Call, Hello, Inbox, MAX_DATAGRAM, Network, Reply, Target};
    pub use crate::types::{Channels, Chunking, within_limits};

    /// What a client makes of a write that got no answer.
    pub fn lost_answer() -> crate::Error {
        crate::Error::new(crate::Code::Unavailable, "no answer came").maybe_applied()
    }

    /// The body of a message's frame. `None` for a request that never leaves its process.
    pub fn encode(message: &impl serde::Serialize, style: Style) -> Option<Vec<u8>> {
        use crate::quic::frame::{Frame, HEADER};
        Some(Frame::new(message, style).ok()?.bytes()[HEADER..].to_vec())
    }

    /// An upload that goes in chunks however small it is.
    pub async fn begin_upload(
        client: &crate::Client,
        key: &[u8],
    ) -> Result<crate::Upload, crate::Error> {
        let mut upload = client.upload(key);
        upload.begin(0).await?;
        Ok(upload)
    }

    /// The upload that a large value came from.
    pub fn upload_of(value: &crate::Value) -> Option<u64> {
        Some(value.manifest.as_ref()?.upload)
    }

    pub fn client_of(backend: std::sync::Arc<dyn Backend>) -> crate::Client {
        crate::Client::local(backend)
    }

    pub async fn send(client: &crate::Client, request: Request) -> Result<Response, crate::Error> {
        client.call(request).await
    }
}
