//! The protocols that clients speak, each a thin translation to one typed request.
//!
//! A protocol parses its input into a [`Request`](crate::protocol::Request), passes that through
//! [`Access`] to a [`Service`] (the node), and encodes the response. No protocol knows about
//! replicas or quorums.
//!
//! ```text
//! PUT /v1/kv/default/cart  (http) --+
//! a native frame           (quic) --+--> Request --> Access::call --> Service::call
//! SET cart apples          (resp) --+
//! ```
//!
//! # Invariants
//!
//! - A client's request reaches the node only through [`Access`], so a token means the same in
//!   every protocol.
//! - Bad input is an error, never a panic.
//! - What a client can make a node hold is bounded in size and in time.
//!
//! # Files
//!
//! | File | Job |
//! |---|---|
//! | `service` | The trait that a node implements |
//! | `access` | Authentication and authorization |
//! | `http` | The HTTP API and the dashboard |
//! | `quic` | The native API and HTTP/3, on the node's QUIC port |
//! | `resp` | The Redis protocol |
//! | `memcached` | Memcached's protocols |
//! | `content` | What a key of any type holds, for commands that copy it |
//! | `backlog`, `read_ahead`, `linger` | Clients that do not read |
//! | `tcp`, `tls` | Accepting connections, for HTTP, Redis and Memcached |

mod access;
mod backlog;
pub mod content;
pub mod http;
mod linger;
pub mod memcached;
pub mod quic;
mod read_ahead;
pub mod resp;
mod service;
pub mod tcp;
mod tls;

pub use access::{Access, AdminSecrets, AnonymousAccess, Audience, Caller};
pub use backlog::Backlogs;
pub use service::{LONG_VALUE, Service};
pub use tls::Tls;
