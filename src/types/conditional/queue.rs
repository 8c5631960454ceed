//! The CAS requests that wait on this node, in one queue for each address.
//!
//! A queue exists for exactly as long as the task that serves it. Whoever opens it starts the task,
//! and only the task closes it, once it is empty. Both happen under the lock, so no request is left
//! without a task.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::request::ForwardedCas;
use crate::config::Shard;
use crate::coordinator::CacheQuorums;
use crate::protocol::Decision;
use crate::version::{Address, BALLOT_STRIDE};
use crate::{Code, Error};

const MAX_WAITING: usize = 4096;
/// A ballot has only so many revisions to give out.
const MAX_BATCH_REQUESTS: usize = BALLOT_STRIDE as usize;
/// A batch ends with the request that takes it to this size.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// The queues are spread over this many locks, by partition.
const LOCKS: usize = 32;

pub(super) type CasOutcome = Result<Decision, Error>;

type QueueMap = BTreeMap<QueueId, VecDeque<Caller>>;

#[derive(Default)]
pub struct CasQueues([Mutex<QueueMap>; LOCKS]);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueId {
    pub shard: Shard,
    pub address: Address,
}

pub(super) struct Caller {
    pub cas: Arc<ForwardedCas>,
    pub arrived: Instant,
    pub deadline: Instant,
    pub reply: oneshot::Sender<CasOutcome>,
    /// Only in a memory namespace.
    pub cache_quorums: Option<CacheQuorums>,
}

impl Caller {
    /// What it is told when its batch fails. Once a proposal `was_sent`, a write may have been applied.
    pub fn failure(&self, error: &Error, was_sent: bool) -> CasOutcome {
        if was_sent && self.cas.request.is_write() {
            Err(error.clone().maybe_applied())
        } else {
            Err(error.clone())
        }
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Pushed {
    /// The caller must start the task that serves the queue.
    OpenedQueue,
    JoinedQueue,
}

impl CasQueues {
    pub(super) fn push(&self, id: &QueueId, caller: Caller) -> Result<Pushed, Error> {
        let mut queues = self.lock(id);
        let Some(queue) = queues.get_mut(id) else {
            queues.insert(id.clone(), VecDeque::from([caller]));
            return Ok(Pushed::OpenedQueue);
        };
        if queue.len() >= MAX_WAITING {
            return Err(Error::new(
                Code::Overloaded,
                "too many conditional requests wait for this key",
            ));
        }
        queue.push_back(caller);
        Ok(Pushed::JoinedQueue)
    }

    /// Takes a request back. Returns false if a batch has already taken it.
    pub(super) fn withdraw(&self, id: &QueueId, cas: &Arc<ForwardedCas>) -> bool {
        let mut queues = self.lock(id);
        let Some(queue) = queues.get_mut(id) else {
            return false;
        };
        let index = queue
            .iter()
            .position(|caller| Arc::ptr_eq(&caller.cas, cas));
        index.and_then(|index| queue.remove(index)).is_some()
    }

    /// The latest deadline in the queue. If it is empty, it is closed, and its task must end.
    pub(super) fn latest_deadline_or_close(&self, id: &QueueId) -> Option<Instant> {
        let mut queues = self.lock(id);
        let deadline = queues.get(id)?.iter().map(|caller| caller.deadline).max();
        if deadline.is_none() {
            queues.remove(id);
        }
        deadline
    }

    pub(super) fn has_arrival_after(&self, id: &QueueId, time: Instant) -> bool {
        let queues = self.lock(id);
        let last = queues.get(id).and_then(VecDeque::back);
        last.is_some_and(|caller| caller.arrived > time)
    }

    /// Takes the requests for one batch, of those that had arrived by `cutoff`, and drops those whose
    /// callers have gone.
    pub(super) fn take_batch(&self, id: &QueueId, cutoff: Instant) -> Vec<Caller> {
        let mut queues = self.lock(id);
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < MAX_BATCH_REQUESTS
            && bytes < MAX_BATCH_BYTES
            && let Some(queue) = queues.get_mut(id)
            && queue.front().is_some_and(|caller| caller.arrived <= cutoff)
            && let Some(caller) = queue.pop_front()
        {
            bytes += caller.cas.request.weight();
            if !caller.reply.is_closed() {
                batch.push(caller);
            }
        }
        batch
    }

    fn lock(&self, id: &QueueId) -> MutexGuard<'_, QueueMap> {
        self.0[usize::from(id.shard.partition.0) % LOCKS].lock()
    }
}
