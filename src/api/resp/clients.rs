//! The clients of one listener, as `CLIENT LIST` and `INFO` show them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::wire::Version;
use crate::api::Caller;

#[derive(Default)]
pub struct Clients {
    connected: Mutex<BTreeMap<i64, Arc<Client>>>,
    last_id: AtomicI64,
    /// Each blocked client holds a clone.
    blocked: Arc<()>,
    pub refused: AtomicU64,
    pub commands: AtomicU64,
    pub bytes_read: AtomicU64,
    pub bytes_written: AtomicU64,
}

pub struct Client {
    pub id: i64,
    /// `None` without a socket.
    pub addresses: Option<Addresses>,
    pub connected_at: Instant,
    pub activity: Mutex<Activity>,
}

#[derive(Clone, Copy)]
pub struct Addresses {
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

/// What a client has told of itself, and its session as of its latest command.
#[derive(Clone)]
pub struct Activity {
    pub library_name: Option<Bytes>,
    pub library_version: Option<Bytes>,
    pub name: Option<Bytes>,
    pub caller: Caller,
    pub namespace: String,
    pub version: Version,
    /// `None` outside `MULTI`.
    pub queued: Option<usize>,
    pub command: &'static str,
    pub at: Instant,
}

/// Keeps a client in the list until it is dropped.
pub struct Listed<'a> {
    clients: &'a Clients,
    pub client: Arc<Client>,
}

impl Clients {
    pub fn add(&self, addresses: Option<Addresses>) -> Listed<'_> {
        let client = Arc::new(Client {
            id: self.last_id.fetch_add(1, Relaxed) + 1,
            addresses,
            ..Client::unlisted()
        });
        self.connected.lock().insert(client.id, client.clone());
        Listed {
            clients: self,
            client,
        }
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.connected.lock().values().cloned().collect()
    }

    pub fn connected(&self) -> usize {
        self.connected.lock().len()
    }

    /// A client counts as blocked until this is dropped.
    pub fn count_as_blocked(&self) -> Arc<()> {
        self.blocked.clone()
    }

    pub fn blocked(&self) -> usize {
        Arc::strong_count(&self.blocked) - 1
    }

    pub fn ever_connected(&self) -> i64 {
        self.last_id.load(Relaxed)
    }
}

impl Client {
    /// For a block, whose real client is at another node.
    pub fn unlisted() -> Self {
        let now = Instant::now();
        Self {
            id: 0,
            addresses: None,
            connected_at: now,
            activity: Mutex::new(Activity {
                library_name: None,
                library_version: None,
                name: None,
                caller: Caller::Anonymous,
                namespace: crate::protocol::DEFAULT_NAMESPACE.into(),
                version: Version::Resp2,
                queued: None,
                command: "NULL",
                at: now,
            }),
        }
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.clients.connected.lock().remove(&self.client.id);
    }
}
