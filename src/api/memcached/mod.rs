//! Memcached's text and meta protocols, on the namespace `memcached`.
//!
//! ```text
//! add lock 0 30 2  --parser-->  Command::Store  --classic-->  put if absent, for 30 s  -->  STORED
//! ```
//!
//! An item is a plain value. Its flags are in its media type, and its `cas` token is a hash of its ETag. So the
//! namespace may be of any kind, and the other protocols see the same items.
//!
//! | File | Job |
//! |---|---|
//! | `command`, `parser`, `syntax` | What a client can ask, cutting its bytes into that, and reading one line |
//! | `item` | Flags, tokens and expiry times, in the terms of a value |
//! | `session` | One client's token, and the requests that its commands send |
//! | `classic`, `meta` | The two families of commands |
//! | `shared`, `stats` | What the connections share, and what `stats` counts |
//! | `connection` | Reads, pipelines and writes on one socket |

mod classic;
mod command;
mod connection;
mod item;
mod meta;
mod parser;
mod session;
mod shared;
mod stats;
mod syntax;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use self::shared::Shared;
use self::stats::Stats;
use super::tcp::{Accepted, Listener};
use super::{Access, Backlogs};
use crate::env::Env;

/// The memory for commands over 64 KiB.
const COMMAND_BUDGET: usize = 256 << 20;

/// One node's Memcached server.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

impl Server {
    pub fn new(access: Access, env: Env) -> Self {
        Self(Arc::new(Shared {
            access,
            stats: Stats::new(env.now()),
            env,
            command_budget: Semaphore::new(COMMAND_BUDGET),
            creation: Mutex::default(),
        }))
    }

    /// Serves until `stopping` is cancelled, then finishes the commands under way.
    pub async fn listen(self, listener: Listener, stopping: CancellationToken) {
        let stop_connections = stopping.clone();
        let serve = move |client: Accepted| async move {
            _ = if client.is_over_limit {
                connection::refuse(client.stream).await
            } else {
                connection::serve(
                    client.stream,
                    &client.backlog,
                    &self.0,
                    &stop_connections.child_token(),
                )
                .await
            };
        };
        listener.accept_until(&stopping, serve).await;
    }

    /// Serves one client, with no listener.
    pub async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> std::io::Result<()> {
        let backlog = Arc::new(Backlogs::default()).open("in memory");
        connection::serve(stream, &backlog, &self.0, &CancellationToken::new()).await
    }
}
