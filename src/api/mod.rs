//! One typed request API, and thin translations to it from each protocol.

mod access;
pub mod http;
mod in_flight;
pub mod quic;
pub mod resp;
pub mod tcp;
mod tls;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use access::{Access, Audience, Caller};
pub use in_flight::InFlight;
pub use tls::Tls;

use crate::config::ClusterConfig;
use crate::protocol::{Request, Response};
use crate::{Code, Error};

/// From this length on, a write costs more for its bytes than for being a request.
pub const LARGE_VALUE: usize = 4 << 10;

/// Whatever answers requests: a node, or a client of one.
pub trait Service: Send + Sync + 'static {
    /// Dropping the future is safe. It leaves the outcome of a write unknown.
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>>;

    /// Refuses a write that the node has no room for now, before its value has been received.
    fn screen_write(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the node is a member and has caught up, or else what it waits for.
    fn ready(&self) -> Result<(), String> {
        Ok(())
    }

    /// For the tokens in it. Only a node has one.
    fn config(&self) -> Result<Arc<ClusterConfig>, Error> {
        Err(Error::new(
            Code::NotMember,
            "this is no member of a cluster",
        ))
    }
}
