//! What this node has seen of one peer lately.
//!
//! SWIM takes seconds to give a verdict, which is too long for a request. So each link also keeps
//! how long the peer has been silent since it was last asked something.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ring::NodeId;
use crate::transport::Target;

/// A peer that owes a reply for this long is passed over where another can serve.
pub const OVERDUE: Duration = Duration::from_millis(100);
/// How often links are looked at.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// Counted in ticks and not in time, so that a node which was itself paused blames nobody.
const PATIENCE: u32 = 8;
const TICKS_BETWEEN_RETRIES: u32 = 4;

pub struct Link {
    pub(super) node: NodeId,
    state: Mutex<State>,
}

struct State {
    address: Arc<str>,
    /// When the first call since the peer's last reply was made.
    silent_since: Option<Instant>,
    silent_ticks: u32,
    /// By this node's own evidence. Calls to it fail at once.
    unreachable: bool,
    /// By SWIM's verdict.
    suspected: bool,
}

/// What a silent link needs at a tick.
#[derive(Default)]
pub(super) struct Care {
    pub ping: bool,
    pub disconnect: bool,
    pub just_lost: bool,
}

impl Link {
    pub(super) fn new(node: NodeId, address: Arc<str>) -> Self {
        let state = State {
            address,
            silent_since: None,
            silent_ticks: 0,
            unreachable: false,
            suspected: false,
        };
        Self {
            node,
            state: Mutex::new(state),
        }
    }

    pub fn address(&self) -> Arc<str> {
        self.state.lock().address.clone()
    }

    pub fn is_down(&self) -> bool {
        let state = self.state.lock();
        state.unreachable || state.suspected
    }

    pub fn is_unreachable(&self) -> bool {
        self.state.lock().unreachable
    }

    /// For how long it has owed a reply.
    pub fn silence(&self, now: Instant) -> Duration {
        self.state
            .lock()
            .silent_since
            .map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    /// Notes that a call goes out, and says where to. Only a call that `insists` goes to an unreachable peer.
    pub(super) fn calling(&self, now: Instant, insists: bool) -> Option<Target> {
        let mut state = self.state.lock();
        state.silent_since.get_or_insert(now);
        (insists || !state.unreachable).then(|| Target {
            node: Some(self.node),
            address: state.address.clone(),
        })
    }

    /// Notes a reply, and tells whether the peer had been unreachable.
    pub(super) fn answered(&self) -> bool {
        let mut state = self.state.lock();
        (state.silent_since, state.silent_ticks, state.suspected) = (None, 0, false);
        std::mem::take(&mut state.unreachable)
    }

    /// A call from the peer shows that it runs, though not that it hears us. It gets another chance.
    pub(super) fn called_from(&self, address: &Arc<str>) {
        let mut state = self.state.lock();
        if state.unreachable || state.address != *address {
            (state.address, state.silent_ticks, state.unreachable) = (address.clone(), 0, false);
        }
        state.suspected = false;
    }

    pub(super) fn move_to(&self, address: &Arc<str>) {
        self.state.lock().address = address.clone();
    }

    pub(super) fn suspect(&self, suspected: bool) {
        self.state.lock().suspected = suspected;
    }

    /// Somebody else answers at its address.
    pub(super) fn give_up(&self) {
        self.state.lock().unreachable = true;
    }

    pub(super) fn tick(&self, now: Instant) -> Care {
        let mut state = self.state.lock();
        let silent = state
            .silent_since
            .is_some_and(|since| now.saturating_duration_since(since) >= OVERDUE);
        if !(silent || state.suspected || state.unreachable) {
            return Care::default();
        }
        state.silent_ticks = state.silent_ticks.wrapping_add(1);
        // A connection may outlive the process at its other end, so it is dropped again now and then.
        let disconnect = state.silent_ticks % (2 * PATIENCE) == PATIENCE;
        let just_lost = disconnect && !state.unreachable;
        state.unreachable |= disconnect;
        let ping = !state.unreachable || state.silent_ticks.is_multiple_of(TICKS_BETWEEN_RETRIES);
        Care {
            ping,
            disconnect,
            just_lost,
        }
    }
}
