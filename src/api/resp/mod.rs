//! The Redis protocol: a translation to the same typed requests, on the same data.
//!
//! A [`connection`] cuts [`frame`]s into commands and looks each up in the [`table`]. The commands on
//! strings are pure functions of one [`slot`], which lets a [`script`] run them as one conditional write.

mod args;
mod bits;
mod connection;
mod content;
mod decimal;
mod draw;
mod expiry;
mod fields;
mod frame;
mod functions;
mod glob;
mod hashes;
mod keys;
mod lcs;
mod lists;
mod reply;
mod script;
mod server;
mod session;
mod sets;
mod slot;
mod sorted;
mod sorted_algebra;
mod strings;
mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use self::script::Scripts;
use super::tcp::accept_until;
use super::{Access, Tls};

/// What the connections of one listener share.
struct Shared {
    access: Access,
    scripts: Scripts,
    last_id: AtomicI64,
    /// Bytes for large commands and large replies.
    incoming: Semaphore,
    outgoing: Semaphore,
    /// Commands that read, change and write back one key take turns, so that few must try again.
    turns: [Mutex<()>; 256],
}

impl Shared {
    fn new(access: Access) -> Arc<Self> {
        Arc::new(Self {
            access,
            scripts: Scripts::default(),
            last_id: AtomicI64::new(0),
            incoming: Semaphore::new(8 * frame::MAX_COMMAND),
            outgoing: Semaphore::new(256 << 20),
            turns: std::array::from_fn(|_| Mutex::new(())),
        })
    }
}

/// Serves one client, with no listener.
#[cfg(any(test, feature = "fuzz"))]
pub async fn converse(stream: impl connection::Stream, access: Access) -> std::io::Result<()> {
    connection::serve(stream, Shared::new(access), CancellationToken::new()).await
}

/// Serves until `stopping` is cancelled, then finishes the commands under way.
pub async fn serve(
    listener: TcpListener,
    shares: usize,
    tls: Tls,
    access: Access,
    stopping: CancellationToken,
) {
    let shared = Shared::new(access);
    let serve = |stream| {
        let (shared, tls, stopping) = (shared.clone(), tls.clone(), stopping.child_token());
        async move {
            if let Ok(stream) = tls.wrap(stream).await {
                let _ = connection::serve(stream, shared, stopping).await;
            }
        }
    };
    accept_until(listener, shares, &stopping, serve).await;
}
