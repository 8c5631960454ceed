//! What a client can send its requests to, other than a cluster over QUIC.

use futures_util::future::BoxFuture;

use crate::Error;
use crate::protocol::{Request, Response};

/// Answers a client's requests, with no routing or failover by the client. A node in the same
/// process is one backend. So are the command line's HTTP connection, and a transaction.
pub trait Backend: Send + Sync + 'static {
    /// Dropping the future is safe. It leaves the outcome of a write unknown.
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>>;
}
