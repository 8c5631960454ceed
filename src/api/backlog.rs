//! The memory that a node holds for clients that do not read.
//!
//! A connection's *backlog* is its replies that wait to be sent, and the requests that it sends
//! meanwhile. Each has a bound, and so have all together. A client that reads slowly is only made to
//! wait. One that has *stalled* is closed as soon as its memory is needed, so it costs others nothing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::quic::{Meter, PIECE};

/// A reply up to this size need not be counted, since a connection has only so many under way.
pub const SMALL_REPLY: usize = 4 << 10;
/// Room for a pipeline of 100 MB, and the largest value.
const MAX_EACH: usize = 128 << 20;
const MAX_TOTAL: usize = 256 << 20;
/// A backlog that has not moved for this long has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// One that is at its own bound gets longer, since no other client waits for it.
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// The backlogs of all of a node's clients.
#[derive(Default)]
pub struct Backlogs {
    total_bytes: AtomicUsize,
    open: Mutex<BTreeMap<u64, Weak<Backlog>>>,
    last_id: AtomicU64,
}

pub struct Backlog {
    all: Arc<Backlogs>,
    id: u64,
    /// For the log.
    client: String,
    state: Mutex<State>,
    closed: CancellationToken,
}

struct State {
    bytes: usize,
    last_moved: Instant,
}

/// Bytes that count toward a backlog until this is dropped.
pub struct Charge {
    backlog: Arc<Backlog>,
    bytes: usize,
}

impl Backlogs {
    pub fn open(self: &Arc<Self>, client: impl ToString) -> Arc<Backlog> {
        let backlog = Arc::new(Backlog {
            all: self.clone(),
            id: self.last_id.fetch_add(1, Relaxed),
            client: client.to_string(),
            state: Mutex::new(State {
                bytes: 0,
                last_moved: Instant::now(),
            }),
            closed: CancellationToken::new(),
        });
        self.open
            .lock()
            .insert(backlog.id, Arc::downgrade(&backlog));
        backlog
    }

    /// Closes stalled clients until there is room, those first that stalled first.
    fn reserve(&self, bytes: usize) -> bool {
        let try_reserve = || {
            let add = |total| Some(total + bytes).filter(|&sum| sum <= MAX_TOTAL);
            self.total_bytes.fetch_update(Relaxed, Relaxed, add).is_ok()
        };
        if try_reserve() {
            return true;
        }

        // A backlog takes the lock when it is dropped, so none may be dropped under it.
        let open = Vec::from_iter(self.open.lock().values().filter_map(Weak::upgrade));
        let mut stalled =
            Vec::from_iter(open.iter().filter_map(|it| Some((it.stalled_since()?, it))));
        stalled.sort_by_key(|(since, _)| *since);
        stalled.into_iter().any(|(_, backlog)| {
            backlog.close("the node needs that memory");
            try_reserve()
        })
    }
}

impl Backlog {
    /// Serves the client until that ends, or the client is to be closed.
    pub async fn while_open<T>(&self, serve: impl Future<Output = T>) -> Option<T> {
        self.closed.run_until_cancelled(serve).await
    }

    /// `None` if there is no room now.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        self.add(bytes).then(|| Charge {
            backlog: self.clone(),
            bytes,
        })
    }

    /// Cuts a reply into pieces, and counts it until all are dropped. Each that is dropped shows that
    /// the client reads. `None` if there is no room now.
    pub fn hold(self: &Arc<Self>, reply: Bytes) -> Option<Vec<Bytes>> {
        let charge = Arc::new(self.charge(reply.len())?);
        let piece = |bytes| {
            Bytes::from_owner(Piece {
                bytes: reply.slice_ref(bytes),
                charge: charge.clone(),
            })
        };
        Some(reply.chunks(PIECE).map(piece).collect())
    }

    /// Has the connection closed. Its memory counts as free at once.
    pub fn close(&self, reason: &str) {
        let mut state = self.state.lock();
        if self.closed.is_cancelled() {
            return;
        }
        self.closed.cancel();
        let bytes = std::mem::take(&mut state.bytes);
        drop(state);

        self.all.total_bytes.fetch_sub(bytes, Relaxed);
        let client = &self.client;
        tracing::warn!(
            client,
            bytes,
            "closing a client that has stopped reading: {reason}"
        );
    }

    fn stalled_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        let has_stalled = state.bytes > 0 && state.last_moved.elapsed() >= STALLED_AFTER;
        has_stalled.then_some(state.last_moved)
    }
}

/// A reply that is over the bound by itself counts as just that much.
impl Meter for Backlog {
    fn add(&self, bytes: usize) -> bool {
        let bytes = bytes.min(MAX_EACH);
        let is_over_own_bound = self.state.lock().bytes + bytes > MAX_EACH;
        if is_over_own_bound
            && self
                .stalled_since()
                .is_some_and(|since| since.elapsed() >= STUCK_AFTER)
        {
            self.close("its backlog is at the limit");
        }
        if is_over_own_bound || self.closed.is_cancelled() || !self.all.reserve(bytes) {
            return false;
        }

        let mut state = self.state.lock();
        if self.closed.is_cancelled() {
            self.all.total_bytes.fetch_sub(bytes, Relaxed);
            return false;
        }
        if state.bytes == 0 {
            state.last_moved = Instant::now();
        }
        state.bytes += bytes;
        true
    }

    fn remove(&self, bytes: usize) {
        let mut state = self.state.lock();
        // A close has removed them all.
        let bytes = bytes.min(state.bytes);
        state.bytes -= bytes;
        state.last_moved = Instant::now();
        self.all.total_bytes.fetch_sub(bytes, Relaxed);
    }

    fn note_progress(&self) {
        self.state.lock().last_moved = Instant::now();
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.remove(usize::MAX);
        self.all.open.lock().remove(&self.id);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.remove(self.bytes.min(MAX_EACH));
    }
}

struct Piece {
    bytes: Bytes,
    charge: Arc<Charge>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.charge.backlog.note_progress();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_client_that_has_stalled_loses_its_memory() {
        let all = Arc::new(Backlogs::default());
        let [slow, stalled, newcomer] = ["slow", "stalled", "new"].map(|name| all.open(name));
        let mut pieces = slow.hold(vec![0; MAX_EACH].into()).unwrap();
        let unread = stalled.charge(MAX_EACH).unwrap();
        assert!(newcomer.charge(1).is_none());

        sleep(STALLED_AFTER).await;
        pieces.pop();
        assert!(slow.charge(1).is_none());
        let served = newcomer.charge(MAX_EACH).unwrap();
        assert!(stalled.closed.is_cancelled() && !slow.closed.is_cancelled());

        sleep(STUCK_AFTER).await;
        assert!(slow.charge(1).is_none() && slow.closed.is_cancelled());
        drop((pieces, unread, served));
        assert_eq!(all.total_bytes.load(Relaxed), 0);
    }
}
