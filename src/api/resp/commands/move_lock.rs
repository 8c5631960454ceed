//! The lock under which the moves from one source take turns.
//!
//! A move copies its item before it removes it. Two at once would copy the same item, and a reader
//! of a destination could take the spare copy before it is withdrawn.
//!
//! A move can outlast its lease. That is harmless where it only adds to its destination. `RENAME`
//! replaces the destination, so it locks both keys, and checks its turn before it takes anything
//! back. `SMOVE` checks it before it starts over.
//!
//! It is an ordinary key with an expiry, in the client's namespace.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use crate::api::resp::session::Session;
use crate::api::resp::wire::{Fault, Outcome};
use crate::env::Mark;
use crate::protocol::{CasOp, CasRequest, Condition, Decision, Storage, Ttl, Type};
use crate::{Applied, Error};

/// How long a node that dies during a move holds up the others.
const LEASE: Duration = Duration::from_secs(4);
/// Longer than the lease, so that a move outwaits a dead holder.
const WAIT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

struct MoveLock<'a> {
    session: &'a Session,
    key: Bytes,
    /// The lock's value, by which its holder knows it after a lost reply.
    owner: Bytes,
}

/// What one move holds while it runs.
#[derive(Default)]
pub struct Turn<'a> {
    /// Each lock with its ETag.
    locks: Vec<(MoveLock<'a>, String)>,
    /// The moves of one node queue, so that only one of them polls.
    _first_in_queue: Option<MutexGuard<'a, ()>>,
}

impl<'a> Turn<'a> {
    /// Takes the locks in one order, so that two moves cannot wait for each other.
    pub async fn take(session: &'a Session, names: &[&[u8]]) -> Outcome<Self> {
        if session.is_isolated() || is_in_memory(session) {
            return Ok(Self::default());
        }
        let deadline = Instant::now() + WAIT_TIMEOUT;
        let queue = session.shared().key_lock(&lock_key(names[0]));
        let mut turn = Self {
            locks: Vec::new(),
            _first_in_queue: timeout_at(deadline, queue.lock()).await.ok(),
        };
        for key in BTreeSet::from_iter(names.iter().map(|name| lock_key(name))) {
            let owner = session.shared().env.random().to_string().into();
            let lock = MoveLock {
                session,
                key,
                owner,
            };
            match lock.acquire(deadline).await {
                Ok(etag) => turn.locks.push((lock, etag)),
                Err(fault) => {
                    turn.end().await;
                    return Err(fault);
                }
            }
        }
        Ok(turn)
    }

    /// Fails if a lease has run out, so that another move may have been at the keys.
    pub async fn check(&self) -> Outcome<()> {
        for (lock, etag) in &self.locks {
            let decision = lock.send(CasRequest::lenient(CasOp::Read), None).await?;
            if decision.etag.as_ref() != Some(etag) {
                return Err(Fault::new(
                    "the source changed after the move's turn was over",
                ));
            }
        }
        Ok(())
    }

    pub async fn end(self) {
        for (lock, etag) in self.locks {
            lock.release(etag).await;
        }
    }
}

fn lock_key(name: &[u8]) -> Bytes {
    format!("ringkv-move-{:016x}", xxh3_64(name)).into()
}

/// A move takes no locks in a memory namespace, which could evict them.
pub fn is_in_memory(session: &Session) -> bool {
    session.cluster_config().is_ok_and(|config| {
        let namespace = config.namespaces.get(&session.namespace);
        namespace.is_some_and(|namespace| namespace.storage == Storage::Memory)
    })
}

impl MoveLock<'_> {
    /// Returns the ETag of the lock's key. Its error speaks of the move, which has not begun.
    async fn acquire(&self, deadline: Instant) -> Outcome<String> {
        let env = &self.session.shared().env;
        while Instant::now() < deadline {
            let put = CasRequest {
                conditions: vec![Condition::Absent],
                return_previous: true,
                ..CasRequest::lenient(CasOp::Put(self.owner.clone().into()))
            };
            match self.send(put, Some(LEASE.into())).await {
                Ok(decision) if self.is_held_after(&decision) => {
                    return Ok(decision.etag.unwrap_or_default());
                }
                Ok(_) => env.mark(Mark::MoveWaited),
                Err(error) if error.applied == Applied::No => return Err(error.into()),
                // The next attempt shows whether this one took the lock.
                Err(_) => {}
            }
            env.sleep_about(POLL_INTERVAL).await;
        }
        Err(Fault::try_again("the move did not get its turn in time"))
    }

    fn is_held_after(&self, decision: &Decision) -> bool {
        decision.met || matches!(&decision.entries[..], [only] if only.value.bytes == self.owner)
    }

    /// If this fails, the lease ends the lock.
    async fn release(&self, etag: String) {
        let delete = CasRequest {
            conditions: vec![Condition::etag(etag)],
            ..CasRequest::lenient(CasOp::Delete(Type::Value))
        };
        let _ = self.send(delete, None).await;
    }

    /// Every token must take the same lock, whatever its prefix.
    async fn send(&self, request: CasRequest, ttl: Option<Ttl>) -> Result<Decision, Error> {
        let session = self.session;
        let request = session.key_request(&self.key, None, request.into(), ttl);
        let access = &session.shared().access;
        access
            .call_on_own_key(session.caller(), request)
            .await?
            .try_into()
    }
}
