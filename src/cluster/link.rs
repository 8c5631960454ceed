//! What this node has seen of one peer lately.
//!
//! SWIM takes seconds to give a verdict, which is too long for a request. So each link also keeps
//! how long the peer has owed a reply, beyond the link's round trip. After 100 ms the peer is *overdue*, and is passed over where
//! another can serve. After 2 s it is *unreachable*, and calls to it fail at once until it answers
//! a ping. A peer that has said that it stops is down until it answers one too: see `farewell`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::swim::Liveness;
use crate::ring::NodeId;
use crate::transport::{PeerRequest, Target};

/// A peer that owes a reply for this long is overdue.
pub const OVERDUE: Duration = Duration::from_millis(100);
/// How often links are checked.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// Counted in ticks and not in time, so that a node which was itself paused blames nobody.
const TICKS_UNTIL_UNREACHABLE: u32 = 8;
const TICKS_BETWEEN_RETRIES: u32 = 4;

pub(super) struct Link {
    node: NodeId,
    /// In microseconds, as the network last measured it.
    round_trip: AtomicU64,
    state: Mutex<State>,
}

struct State {
    address: Arc<str>,
    /// When the first call since the peer's last reply was made.
    silent_since: Option<Instant>,
    silent_ticks: u32,
    /// By this node's own evidence.
    unreachable: bool,
    /// By SWIM's verdict.
    suspected: bool,
    /// By the peer's own word.
    stopped: bool,
    /// How often it has given that word.
    stops: u64,
    /// Whether a call has come from it since then, as from a new process.
    called_since_stop: bool,
    /// The requests that were forwarded to it, and have no reply yet.
    open_forwards: usize,
    /// Whether it has called this process, and so has a way to it.
    has_called: bool,
    /// Why the latest handshake with it cannot succeed.
    mismatch: Option<String>,
}

/// Counts a forwarded request until it is dropped.
pub struct OpenForward<'a>(&'a Link);

impl Drop for OpenForward<'_> {
    fn drop(&mut self) {
        self.0.state.lock().open_forwards -= 1;
    }
}

/// What to do about a link at one tick.
#[derive(Default)]
pub(super) struct Actions {
    pub ping: bool,
    /// The link's address may be from a late call of a process that has since moved.
    pub forget_address: bool,
    pub disconnect: bool,
    /// The peer has become unreachable at this tick.
    pub report_unreachable: bool,
}

impl Link {
    pub fn new(node: NodeId, address: Arc<str>) -> Self {
        let state = State {
            address,
            silent_since: None,
            silent_ticks: 0,
            unreachable: false,
            suspected: false,
            stopped: false,
            stops: 0,
            called_since_stop: false,
            open_forwards: 0,
            has_called: false,
            mismatch: None,
        };
        Self {
            node,
            round_trip: AtomicU64::new(0),
            state: Mutex::new(state),
        }
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    pub fn address(&self) -> Arc<str> {
        self.state.lock().address.clone()
    }

    pub fn target(&self) -> Target {
        Target {
            node: Some(self.node),
            address: self.address(),
        }
    }

    pub fn is_down(&self) -> bool {
        let state = self.state.lock();
        state.unreachable || state.suspected || state.stopped
    }

    pub fn is_unreachable(&self) -> bool {
        self.state.lock().unreachable
    }

    pub fn round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip.load(Relaxed))
    }

    pub fn set_round_trip(&self, round_trip: Duration) {
        self.round_trip
            .store(round_trip.as_micros() as u64, Relaxed);
    }

    /// For how long the peer has owed a reply that could have been here.
    pub fn silence(&self, now: Instant) -> Duration {
        let since = self.state.lock().silent_since;
        since.map_or(Duration::ZERO, |since| {
            now.saturating_duration_since(since)
                .saturating_sub(self.round_trip())
        })
    }

    /// Records that a call goes out, and says where to. Only pings go to an unreachable peer.
    pub fn begin_call(&self, now: Instant, request: &PeerRequest) -> Option<Target> {
        let mut state = self.state.lock();
        state.silent_since.get_or_insert(now);
        if state.unreachable && !matches!(request, PeerRequest::Ping) {
            return None;
        }
        Some(Target {
            node: Some(self.node),
            address: state.address.clone(),
        })
    }

    /// Records a reply, and tells whether the peer had been unreachable.
    pub fn answered(&self) -> bool {
        let mut state = self.state.lock();
        state.silent_since = None;
        state.silent_ticks = 0;
        state.suspected = false;
        state.mismatch = None;
        std::mem::take(&mut state.unreachable)
    }

    /// A call from the peer shows that it runs, though not that it hears us. It gets another
    /// chance.
    pub fn called_from(&self, address: &Arc<str>) {
        let mut state = self.state.lock();
        if state.unreachable || state.stopped || state.address != *address {
            state.address = address.clone();
            state.silent_ticks = 0;
            state.unreachable = false;
        }
        state.suspected = false;
        state.has_called = true;
        state.called_since_stop = true;
    }

    pub fn move_to(&self, address: &Arc<str>) {
        self.state.lock().address = address.clone();
    }

    pub fn set_verdict(&self, liveness: Liveness) {
        self.state.lock().suspected = liveness == Liveness::Down;
    }

    /// Records that its address leads to somebody else, and tells whether that is news.
    pub fn mark_mismatched(&self, reason: &str) -> bool {
        let mut state = self.state.lock();
        state.unreachable = true;
        state.mismatch.replace(reason.into()).as_deref() != Some(reason)
    }

    pub fn mismatch(&self) -> Option<String> {
        self.state.lock().mismatch.clone()
    }

    pub fn has_called(&self) -> bool {
        self.state.lock().has_called
    }

    pub fn tick(&self, now: Instant) -> Actions {
        let is_overdue = self.silence(now) >= OVERDUE;
        let mut state = self.state.lock();
        if !(is_overdue || state.suspected || state.unreachable || state.stopped) {
            return Actions::default();
        }
        state.silent_ticks = state.silent_ticks.wrapping_add(1);

        // A connection may outlive the process at its other end, so it is dropped again now and
        // then. A peer that stops closes its own, so any that is open then is that of its successor.
        let gives_up =
            state.silent_ticks % (2 * TICKS_UNTIL_UNREACHABLE) == TICKS_UNTIL_UNREACHABLE;
        let disconnect = gives_up && !state.stopped;
        let report_unreachable = gives_up && !state.unreachable;
        state.unreachable |= gives_up;
        let ping = !state.unreachable || state.silent_ticks.is_multiple_of(TICKS_BETWEEN_RETRIES);
        Actions {
            ping,
            forget_address: gives_up,
            disconnect,
            report_unreachable,
        }
    }
}

/// A peer's graceful stop, and its return.
impl Link {
    pub fn has_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    pub fn mark_stopped(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        state.stops += 1;
        state.called_since_stop = false;
    }

    pub fn has_called_since_stop(&self) -> bool {
        self.state.lock().called_since_stop
    }

    /// To be read before a ping, for [`Self::mark_running`].
    pub fn stops(&self) -> u64 {
        self.state.lock().stops
    }

    /// Records that a ping was answered. One that set out before the last stop proves nothing.
    pub fn mark_running(&self, stops_before_ping: u64) {
        let mut state = self.state.lock();
        state.stopped &= state.stops != stops_before_ping;
    }

    /// `None` if the peer has stopped, and must be forwarded nothing.
    pub fn open_forward(&self) -> Option<OpenForward<'_>> {
        let mut state = self.state.lock();
        if state.stopped {
            return None;
        }
        state.open_forwards += 1;
        Some(OpenForward(self))
    }

    pub fn has_open_forwards(&self) -> bool {
        self.state.lock().open_forwards > 0
    }
}
