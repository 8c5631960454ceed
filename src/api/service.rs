//! The trait through which every protocol reaches a node.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::config::ClusterConfig;
use crate::coordinator::Waiter;
use crate::protocol::{Request, Response, Type};
use crate::types::Channels;
use crate::{Code, Error};

/// From this length on, a write's cost is mostly in its bytes and no longer in being a request.
pub const LONG_VALUE: usize = 4 << 10;

/// Whatever answers requests: a node, or a client of one.
pub trait Service: Send + Sync + 'static {
    /// Dropping the future is safe. It leaves the outcome of a write unknown.
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>>;

    /// Fails if the node is too loaded to take a large write now. A listener asks before it
    /// receives the value, so that a refusal costs little.
    fn screen_write(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Waits briefly for a node that has just started to learn the time.
    fn try_to_learn_time(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// For a listener that waits for these keys itself. With `pops_from`, it waits in line for an item.
    fn waiter<'a>(
        &'a self,
        _namespace: &'a str,
        _keys: &'a [Bytes],
        _pops_from: Option<Type>,
    ) -> BoxFuture<'a, Result<Waiter, Error>> {
        Box::pin(async { Err(no_member()) })
    }

    fn channels(&self) -> Result<Arc<Channels>, Error> {
        Err(no_member())
    }

    /// Succeeds if the node is a member and has caught up. The error says what it waits for.
    fn ready(&self) -> Result<(), String> {
        Ok(())
    }

    /// The cluster config, which holds the tokens. Only a node that is a member has one.
    fn config(&self) -> Result<Arc<ClusterConfig>, Error> {
        Err(no_member())
    }
}

fn no_member() -> Error {
    Error::new(Code::NotMember, "this is no member of a cluster")
}

/// Refuses every request.
pub(super) struct NoService;

impl Service for NoService {
    fn call(&self, _: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async {
            Err(Error::new(
                Code::Internal,
                "no request can be sent from here",
            ))
        })
    }
}
