//! The requests that wait on this node, in one queue for each transactional namespace.
//!
//! A queue exists for exactly as long as its sequencer's task. Whoever opens it starts the task, and only
//! the task closes it, once it is empty.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout};

use super::cache::Cache;
use super::job::{Job, Verdict};
use crate::protocol::NamespaceId;
use crate::version::Address;
use crate::{Code, Error};

const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub struct TransactionQueues(Mutex<BTreeMap<NamespaceId, Arc<Queue>>>);

#[derive(Default)]
pub(super) struct Queue {
    callers: Mutex<VecDeque<Caller>>,
    arrived: Notify,
    /// The sequencer's, once it has one.
    cache: Mutex<Option<Arc<Cache>>>,
}

pub(super) struct Caller {
    pub job: Arc<Job>,
    pub deadline: Instant,
    pub preload: Preload,
    pub reply: oneshot::Sender<Result<Reply, Error>>,
    /// Set by whoever comes first: the sequencer that takes the job, or the caller that gives it up.
    pub is_claimed: Arc<AtomicBool>,
    /// Whether it was part of a batch whose fate is not known yet.
    pub is_in_doubt: bool,
}

/// How far the records that a job names have been read.
pub(super) enum Preload {
    /// These, unless they are in the cache, must be read before the job runs.
    Wanted(Arc<[Address]>),
    Done,
    Failed(Error),
}

pub(super) enum Reply {
    Verdict(Verdict),
    /// The job has not run. Its caller is to fill this cache, and queue it again.
    PreloadFirst(Arc<Cache>),
}

impl TransactionQueues {
    /// Returns the queue if this has opened it. The caller must then start its sequencer.
    pub(super) fn push(&self, caller: Caller) -> Result<Option<Arc<Queue>>, Error> {
        let mut queues = self.0.lock();
        let is_open = queues.contains_key(&caller.job.namespace);
        let queue = queues.entry(caller.job.namespace).or_default();
        let mut callers = queue.callers.lock();
        if callers.len() >= MAX_WAITING {
            let detail = "too many transactions wait in this namespace";
            return Err(Error::new(Code::Overloaded, detail));
        }
        callers.push_back(caller);
        queue.arrived.notify_one();
        Ok((!is_open).then(|| queue.clone()))
    }

    pub(super) fn cache(&self, namespace: NamespaceId) -> Option<Arc<Cache>> {
        self.0.lock().get(&namespace)?.cache.lock().clone()
    }

    /// If this returns true, the sequencer must end.
    pub(super) fn close_if_empty(&self, namespace: NamespaceId) -> bool {
        let mut queues = self.0.lock();
        let is_empty = queues.get(&namespace).is_none_or(|it| it.is_empty());
        if is_empty {
            queues.remove(&namespace);
        }
        is_empty
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.callers.lock().is_empty()
    }

    /// Whether there is a caller within this time.
    pub async fn await_caller(&self, patience: Duration) -> bool {
        let arrival = async {
            while self.is_empty() {
                self.arrived.notified().await;
            }
        };
        !self.is_empty() || timeout(patience, arrival).await.is_ok()
    }

    /// The next caller that has not given up.
    pub fn pop(&self) -> Option<Caller> {
        let mut callers = self.callers.lock();
        std::iter::from_fn(|| callers.pop_front()).find(|caller| {
            !caller.reply.is_closed()
                && (caller.is_in_doubt || !caller.is_claimed.swap(true, SeqCst))
        })
    }

    /// Puts a batch back at the front, to be run again under the next ballot.
    pub fn put_back(&self, batch: impl DoubleEndedIterator<Item = Caller>) {
        let mut callers = self.callers.lock();
        for caller in batch.rev() {
            callers.push_front(Caller {
                is_in_doubt: true,
                ..caller
            });
        }
    }

    pub fn fail_all(&self, error: &Error) {
        // The register has failed, and not the request, which another replica may yet serve.
        let error = match error.code {
            Code::DeadlinePassed => Error::new(Code::Unavailable, error.detail.clone()),
            _ => error.clone(),
        };
        for caller in std::mem::take(&mut *self.callers.lock()) {
            let error = if caller.is_in_doubt {
                error.clone().maybe_applied()
            } else {
                error.clone()
            };
            let _ = caller.reply.send(Err(error));
        }
    }

    pub fn set_cache(&self, cache: Option<Arc<Cache>>) {
        *self.cache.lock() = cache;
    }
}
