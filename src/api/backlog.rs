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

use crate::protocol::MAX_VALUE;
use crate::quic::{Meter, PIECE, WhenFull};

/// A reply up to this size need not be counted, since a connection has only so many under way.
pub const SMALL_REPLY: usize = 4 << 10;
/// For each part of a backlog, and for that part of all together. A pipeline of 100 MB fits.
const MAX_EACH: usize = 128 << 20;
const MAX_TOTAL: usize = 256 << 20;
/// With the replies that must not be lost: a Redis pipeline can take 32 of the largest values at once.
const MAX_OVERDRAWN: usize = MAX_TOTAL + 32 * MAX_VALUE;
/// A backlog that has not moved for this long has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// One that is at its own bound gets longer, since no other client waits for it.
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// The backlogs of all of a node's clients.
#[derive(Default)]
pub struct Backlogs {
    /// By [`Claim::part`].
    total_bytes: [AtomicUsize; 2],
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
    /// By [`Claim::part`].
    bytes: [usize; 2],
    last_moved: Instant,
    waits_for: WaitsFor,
}

/// Whose turn it is to move a backlog. Only the client can stall it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitsFor {
    Client,
    Node,
}

/// What memory is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Requests,
    Reply,
    /// It may hold the only copy of what its command has removed, and so may pass the bounds.
    IrreplaceableReply,
}

/// Bytes that count toward a backlog until this is dropped.
pub struct Charge {
    backlog: Arc<Backlog>,
    claim: Claim,
    bytes: usize,
}

impl Claim {
    /// Requests are counted apart, or they could take the room of the replies that they wait for.
    fn part(self) -> usize {
        usize::from(self != Self::Requests)
    }
}

impl Backlogs {
    pub fn open(self: &Arc<Self>, client: impl ToString) -> Arc<Backlog> {
        let backlog = Arc::new(Backlog {
            all: self.clone(),
            id: self.last_id.fetch_add(1, Relaxed),
            client: client.to_string(),
            state: Mutex::new(State {
                bytes: [0; 2],
                last_moved: Instant::now(),
                waits_for: WaitsFor::Client,
            }),
            closed: CancellationToken::new(),
        });
        self.open
            .lock()
            .insert(backlog.id, Arc::downgrade(&backlog));
        backlog
    }

    /// Closes stalled clients until there is room, those first that stalled first.
    fn reserve(&self, claim: Claim, bytes: usize) -> bool {
        let reserve_within = |limit| {
            let add = |total| Some(total + bytes).filter(|&sum| sum <= limit);
            self.total_bytes[claim.part()]
                .fetch_update(Relaxed, Relaxed, add)
                .is_ok()
        };
        if reserve_within(MAX_TOTAL) {
            return true;
        }

        // A backlog takes the lock when it is dropped, so none may be dropped under it.
        let open = Vec::from_iter(self.open.lock().values().filter_map(Weak::upgrade));
        let stalled = open
            .iter()
            .filter_map(|it| Some((it.stalled_since(claim)?, it)));
        let mut stalled = Vec::from_iter(stalled);
        stalled.sort_by_key(|(since, _)| *since);
        let has_made_room = stalled.into_iter().any(|(_, backlog)| {
            backlog.close("the node needs that memory");
            reserve_within(MAX_TOTAL)
        });
        has_made_room || (claim == Claim::IrreplaceableReply && reserve_within(MAX_OVERDRAWN))
    }

    fn release(&self, part: usize, bytes: usize) {
        self.total_bytes[part].fetch_sub(bytes, Relaxed);
    }
}

impl Backlog {
    /// Serves the client until that ends, or the client is to be closed.
    pub async fn while_open<T>(&self, serve: impl Future<Output = T>) -> Option<T> {
        self.closed.run_until_cancelled(serve).await
    }

    /// For a protocol whose replies go in order, so that those which are ready may wait for the node.
    pub fn set_waits_for(&self, waits_for: WaitsFor) {
        let mut state = self.state.lock();
        state.waits_for = waits_for;
        state.last_moved = Instant::now();
    }

    /// `None` if there is no room now. A reply that is over the bound by itself counts as just that much.
    pub fn charge(self: &Arc<Self>, claim: Claim, bytes: usize) -> Option<Charge> {
        let bytes = bytes.min(MAX_EACH);
        self.count(claim, bytes).then(|| Charge {
            backlog: self.clone(),
            claim,
            bytes,
        })
    }

    /// Cuts a reply into pieces, and counts it until all are dropped. Each that is dropped shows that
    /// the client reads. `None` if there is no room now.
    pub fn hold(self: &Arc<Self>, claim: Claim, reply: Bytes) -> Option<Vec<Bytes>> {
        let charge = Arc::new(self.charge(claim, reply.len())?);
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
        let state = self.state.lock();
        if self.closed.is_cancelled() {
            return;
        }
        self.closed.cancel();
        let bytes: usize = state.bytes.iter().sum();
        drop(state);

        self.release_all();
        let client = &self.client;
        tracing::warn!(
            client,
            bytes,
            "closing a client that has stopped reading: {reason}"
        );
    }

    fn count(&self, claim: Claim, bytes: usize) -> bool {
        let own_bytes = self.state.lock().bytes[claim.part()] + bytes;
        if own_bytes > MAX_EACH && claim != Claim::IrreplaceableReply {
            if self
                .stalled_since(claim)
                .is_some_and(|since| since.elapsed() >= STUCK_AFTER)
            {
                self.close("its backlog is at the limit");
            }
            return false;
        }
        if self.closed.is_cancelled() || !self.all.reserve(claim, bytes) {
            return false;
        }

        let mut state = self.state.lock();
        if self.closed.is_cancelled() {
            self.all.release(claim.part(), bytes);
            return false;
        }
        if state.bytes == [0; 2] {
            state.last_moved = Instant::now();
        }
        state.bytes[claim.part()] += bytes;
        true
    }

    fn release(&self, claim: Claim, bytes: usize) {
        let mut state = self.state.lock();
        // A close has released them all.
        let bytes = bytes.min(state.bytes[claim.part()]);
        state.bytes[claim.part()] -= bytes;
        state.last_moved = Instant::now();
        self.all.release(claim.part(), bytes);
    }

    fn release_all(&self) {
        self.release(Claim::Requests, usize::MAX);
        self.release(Claim::Reply, usize::MAX);
    }

    /// `None` also if it holds nothing that the claim could use.
    fn stalled_since(&self, claim: Claim) -> Option<Instant> {
        let state = self.state.lock();
        let has_stalled = state.waits_for == WaitsFor::Client
            && state.bytes[claim.part()] > 0
            && state.last_moved.elapsed() >= STALLED_AFTER;
        has_stalled.then_some(state.last_moved)
    }
}

impl Meter for Backlog {
    /// Small replies are counted too, since any number can wait. But others' backlogs must not cost a
    /// client that keeps up its small replies.
    fn add(&self, bytes: usize, when_full: WhenFull) -> bool {
        let keeps_up =
            bytes <= SMALL_REPLY && self.state.lock().bytes[Claim::Reply.part()] <= PIECE;
        let claim = if keeps_up || when_full == WhenFull::Overdraw {
            Claim::IrreplaceableReply
        } else {
            Claim::Reply
        };
        self.count(claim, bytes.min(MAX_EACH))
    }

    fn remove(&self, bytes: usize) {
        self.release(Claim::Reply, bytes.min(MAX_EACH));
    }

    fn note_progress(&self) {
        self.state.lock().last_moved = Instant::now();
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.release_all();
        self.all.open.lock().remove(&self.id);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.release(self.claim, self.bytes);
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
        let mut pieces = slow.hold(Claim::Reply, vec![0; MAX_EACH].into()).unwrap();
        let unread = stalled.charge(Claim::Reply, MAX_EACH).unwrap();
        assert!(newcomer.charge(Claim::Reply, 1).is_none());
        assert!(slow.charge(Claim::Requests, 1).is_some());
        assert!(slow.charge(Claim::IrreplaceableReply, 1).is_some());

        sleep(STALLED_AFTER).await;
        pieces.pop();
        assert!(slow.charge(Claim::Reply, 1).is_none());
        let served = newcomer.charge(Claim::Reply, MAX_EACH).unwrap();
        assert!(stalled.closed.is_cancelled() && !slow.closed.is_cancelled());

        sleep(STUCK_AFTER).await;
        assert!(slow.charge(Claim::Reply, 1).is_none() && slow.closed.is_cancelled());
        drop((pieces, unread, served));
        assert_eq!(all.total_bytes[Claim::Reply.part()].load(Relaxed), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn full_backlogs_cost_a_native_client_only_its_large_reads() {
        let all = Arc::new(Backlogs::default());
        let [first, second, client] = ["first", "second", "client"].map(|name| all.open(name));
        assert!(first.add(MAX_EACH, WhenFull::Refuse) && second.add(MAX_EACH, WhenFull::Refuse));

        assert!(!first.add(1, WhenFull::Refuse));
        assert!(client.add(SMALL_REPLY, WhenFull::Refuse));
        assert!(!client.add(MAX_VALUE, WhenFull::Refuse));
        assert!(client.add(MAX_VALUE, WhenFull::Overdraw));
    }
}
