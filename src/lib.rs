//! A masterless, Dynamo-style key-value store.

// Each module imports only those above it.
mod error;

mod protocol;

mod quic;

mod client;

mod env;

mod version;

mod ring;

mod config;

mod storage;

mod transport;

mod cluster;

mod replica;

mod coordinator;

mod repair;

mod types;

mod api;

mod node;

mod cli;

#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;

#[cfg(test)]
mod pinned;

pub use client::{Answer, Batch, Client, ClientBuilder, Committed, Counter, Lock, Map, Set};
pub use error::{Applied, Code, Error};
pub use node::{Node, NodeError, Settings};
pub use protocol::{
    Condition, Context, Entry, Item, Options, Page, Read, Selection, Type, Value, Written,
};
pub use protocol::{Conflicts, History, NamespaceSettings, Quorum, Storage, Ttl};

/// What the simulator and the chaos tests need. This is no part of the public API, and changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::*;
    pub use crate::cli::main as run_command_line;
    pub use crate::env::{Bug, Env, Host, Mark};
    pub use crate::node::{
        Core, Exit, Formation, Profile, StoredConfig, StoredRecord, Tuning, inspect, inspect_config,
    };
    pub use crate::protocol::*;
    pub use crate::quic::NetError;
    pub use crate::ring::{ClusterId, NodeId};
    pub use crate::storage::{
        DataDir, Direction, Disk, DiskError, EngineKind, KeyRange, MemoryDisk, Visitor, Write,
    };
    pub use crate::transport::{Call, Hello, Inbox, MAX_DATAGRAM, Network, Reply, Target};

    pub async fn send(client: &crate::Client, request: Request) -> Result<Response, crate::Error> {
        client.call(request).await
    }
}
