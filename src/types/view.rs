//! What a command sees of the keys, and the means to run commands where a key's writes are decided.
//!
//! A command is code that sends typed requests and makes a reply of the answers. It does not know
//! what answers them. So the same code runs alone against the cluster, and in a block or a script
//! against a [`Draft`].

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::Error;
use crate::protocol::{KeyRequest, Request, Response, Summary, WallTime};

/// Answers requests on keys in place of the cluster.
pub trait KeyView: Send + Sync {
    fn answer(&self, request: KeyRequest) -> BoxFuture<'_, Result<Response, Error>>;

    /// The time by which the view judges expiry, if that stands still.
    fn fixed_time(&self) -> Option<WallTime> {
        None
    }
}

/// A private copy of a string, list or sorted set at its proposer. All that is done to it becomes
/// one conditional write, or nothing does.
///
/// Only a request on the items of a list or sorted set can wait. Any other is answered at once.
pub trait Draft: KeyView {
    /// The key's type and expiry. No request may be under way.
    fn summary(&self) -> Result<Summary, Error>;

    /// Fails once the draft must be given up: its time is over, or a request has failed through no
    /// fault of its own. A later command could otherwise delete what that one failed to return.
    fn check(&self) -> Result<(), Error>;

    /// Remembers the state, in place of any earlier savepoint. No request may be under way.
    fn set_savepoint(&self);

    /// Undoes what was done since the savepoint. No request may be under way.
    fn roll_back(&self);
}

/// A private copy of a whole transactional namespace at its sequencer. All that is done to it becomes
/// one transaction, or nothing does.
pub trait NamespaceView: Send + Sync {
    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>>;

    /// The time by which it judges expiry, which stands still.
    fn time(&self) -> WallTime;

    /// As [`Draft::check`].
    fn check(&self) -> Result<(), Error>;

    /// Fails the whole block unless the client's token may use the channel.
    fn check_channel(&self, name: &[u8]) -> Result<(), Error>;
}

/// Runs the programs of [blocks](crate::protocol::Block), whose language is the protocol's affair.
pub trait Interpreter: Send + Sync {
    /// Returns the encoded replies. After an error, the draft is dropped.
    fn run<'a>(
        &'a self,
        program: &'a [u8],
        draft: Arc<dyn Draft>,
    ) -> BoxFuture<'a, Result<Bytes, Error>>;

    /// The same, for a program that may use any keys.
    fn run_transaction<'a>(
        &'a self,
        program: &'a [u8],
        namespace: Arc<dyn NamespaceView>,
    ) -> BoxFuture<'a, Result<Bytes, Error>>;
}
