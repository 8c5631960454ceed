//! The Redis protocol (RESP), as a translation to the typed requests that HTTP and QUIC use too.
//!
//! A node passes for one standalone Redis server. For example, `SET k v NX` is parsed into words,
//! looked up in the command table, and sent to the node as a conditional put of `k` if it is
//! absent. The node's decision becomes the reply `OK` or null.
//!
//! Each command is written once, and sends its requests through a session. Alone, it has them
//! answered by the cluster. In a block or a script, the session has a *view* that answers them.
//! In a transactional namespace every command on data is a block, and its view is the whole namespace.
//!
//! # Invariants
//!
//! - Replies come in the order of the commands, and one connection's commands on one key take
//!   effect in that order.
//! - Every request is authorised anew, so a revoked token stops working on open connections.
//! - An error says so if its command may have changed anything, and no reply makes a client resend
//!   what was applied.
//! - Whatever a client sends or asks for, the memory held for it is bounded.
//! - The wall clock and randomness come from the node's `Env`, so the simulator runs this code too.
//! - Replies and error texts are Valkey's, down to which of two mistakes is reported first. That
//!   explains the order of the checks in many commands. docs/redis.md lists the differences.
//!
//! # Files
//!
//! Each imports only those before it.
//!
//! | File | Job |
//! |---|---|
//! | [`wire`] | Parses commands and their arguments, and writes replies |
//! | [`scan_places`] | The names that recent cursors stand for |
//! | [`clients`] | Who is connected |
//! | [`script_threads`] | Where Lua runs |
//! | [`shared`] | What the connections of one listener share |
//! | [`effects`] | Whether a command that fails may have changed anything |
//! | [`postponed`] | What the scripts of a transaction have published |
//! | [`session`] | The state of one connection, and its requests to the node |
//! | [`listing`] | Reads keys or elements page by page |
//! | [`commands`] | The handlers, one file for each family |
//! | [`table`] | Every command's name, arity and handler |
//! | [`introspection`] | `COMMAND`, which describes the table |
//! | [`key_spec`] | Which of a command's arguments are keys |
//! | [`program`] | Sends a block or a script to its key's proposer, or its namespace's sequencer |
//! | [`stream_blocks`] | Runs a command on streams as a block on each |
//! | [`dispatch`] | Runs a command by its handler |
//! | [`reply_limit`] | Bounds the replies of a block |
//! | [`namespace_script`] | Runs a script within a transaction |
//! | [`interpreter`] | Runs a block or a script at the proposer or the sequencer |
//! | [`seen_elements`], [`snapshot`] | The view for a block that reads and deletes a hash or set |
//! | [`block`] | Runs a block on one key |
//! | [`namespace_block`] | Runs a block in a transactional namespace |
//! | [`transaction`] | Queues the commands after `MULTI`, and runs `EXEC` |
//! | [`blocked`] | Has a blocking command wait, and try again |
//! | [`output`] | Replies that wait to be written |
//! | [`group`] | Runs pipelined commands concurrently |
//! | [`write_run`] | Has pipelined commands share a round |
//! | [`large`] | A `SET` whose value is streamed |
//! | [`input`] | The bytes that have been read, and the limits on waiting for more |
//! | [`connection`] | Reads, pipelines and writes on one socket |

mod block;
mod blocked;
mod clients;
mod commands;
mod connection;
mod dispatch;
mod effects;
mod group;
mod input;
mod interpreter;
mod introspection;
mod key_spec;
mod large;
mod listing;
mod namespace_block;
mod namespace_script;
mod output;
mod postponed;
mod program;
mod reply_limit;
mod scan_places;
mod script_threads;
mod seen_elements;
mod session;
mod shared;
mod snapshot;
mod stream_blocks;
mod table;
mod transaction;
mod wire;
mod write_run;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::clients::Addresses;
pub(crate) use self::commands::{databases::DATABASES, functions::parse_library, rdb};
pub use self::interpreter::RedisInterpreter;
use self::output::{Socket, Stream};
use self::shared::Shared;
use super::tcp::{Accepted, Listener};
use super::{Access, Backlogs};
use crate::env::Env;

/// One node's Redis server, for the clients of a listener or of the simulator.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

impl Server {
    pub fn new(access: Access, env: Env) -> Self {
        Self(Shared::new(access, env))
    }

    /// Serves until `stopping` is cancelled, then finishes the commands under way.
    pub async fn listen(self, listener: Listener, stopping: CancellationToken) {
        let _ = self.0.max_clients.set(listener.max_connections());
        let stop_connections = stopping.clone();
        let serve = move |client: Accepted| async move {
            let addresses = Some(Addresses {
                remote: client.remote,
                local: client.local,
            });
            let socket = Socket::new(client.stream, client.backlog, self.0.clone());
            let _ = if client.is_over_limit {
                connection::refuse(socket, &self.0).await
            } else {
                connection::serve(socket, addresses, self.0, stop_connections.child_token()).await
            };
        };
        listener.accept_until(&stopping, serve).await;
    }

    /// Serves one client, with no listener.
    pub async fn converse(self, stream: impl Stream) -> std::io::Result<()> {
        let backlog = Arc::new(Backlogs::default()).open("in memory");
        let socket = Socket::new(stream, backlog, self.0.clone());
        connection::serve(socket, None, self.0, CancellationToken::new()).await
    }
}
