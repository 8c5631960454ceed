//! A lock with a lease: a key that is created conditionally, and that expires unless it is renewed.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Client;
use crate::protocol::{CasOp, CasRequest, Decision};
use crate::{Applied, Code, Condition, Error, Type};

/// A lease on a key, from [`Client::try_lock`]. Dropping it lets it run out.
///
/// A holder can be paused beyond its lease without knowing. So whatever the lock guards should be
/// given the [token](Lock::token) with each request, and refuse one below the highest that it has
/// seen.
#[derive(Debug)]
#[must_use]
pub struct Lock {
    client: Client,
    key: Bytes,
    /// A random id, stored as the key's value. By it a holder knows its own write when a reply is
    /// lost.
    owner: String,
    /// The ETag of this lock's last write that is known to have been applied.
    etag: String,
    token: u64,
    lease: Duration,
    /// When the request that began the current lease was sent.
    renewed: Instant,
}

impl Client {
    /// Takes the lock for the time of `lease`, or gives `None` if somebody holds it.
    #[expect(
        clippy::disallowed_methods,
        reason = "a client lies outside the simulator"
    )]
    pub async fn try_lock(
        &self,
        key: impl AsRef<[u8]>,
        lease: Duration,
    ) -> Result<Option<Lock>, Error> {
        let mut lock = Lock {
            client: self.with_ttl(lease),
            key: Bytes::copy_from_slice(key.as_ref()),
            owner: format!("{:032x}", rand::random::<u128>()),
            etag: String::new(),
            token: 0,
            lease,
            renewed: Instant::now(),
        };
        let put = CasOp::Put(lock.owner.as_str().into());
        let revision = lock.write(put, Condition::Absent).await?;
        Ok(revision.map(|token| Lock { token, ..lock }))
    }
}

impl Lock {
    /// The fencing token, which is higher than that of every earlier holder. A renewal keeps it.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// What is left of the lease by this machine's clock, counted from before it was asked for.
    pub fn remaining(&self) -> Duration {
        self.lease.saturating_sub(self.renewed.elapsed())
    }

    /// Starts the lease anew. It fails with [`Code::ConditionFailed`] if the lock has been lost.
    pub async fn renew(&mut self) -> Result<(), Error> {
        let sent = Instant::now();
        let old_etag = self.etag.clone();
        let touch = CasOp::Touch(Type::Value, self.lease.into());
        self.write(touch, Condition::etag(&old_etag))
            .await?
            .ok_or_else(lost)?;

        // The reply was lost, and the read that followed found the key unchanged.
        if self.etag == old_etag {
            let detail = "the lock is still held, but was not renewed";
            return Err(Error::new(Code::Unavailable, detail).maybe_applied());
        }
        self.renewed = sent;
        Ok(())
    }

    /// Runs `work` and renews the lock meanwhile. If the lock is lost, `work` is dropped.
    pub async fn hold<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let renew_until_lost = async {
            while !self.remaining().is_zero() {
                tokio::time::sleep(self.remaining() / 3).await;
                if let Ok(Err(error)) = tokio::time::timeout(self.remaining(), self.renew()).await
                    && error.code == Code::ConditionFailed
                {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = renew_until_lost => Err(lost()),
            done = work => Ok(done),
        }
    }

    /// Frees the key, unless somebody else holds it by now.
    pub async fn release(mut self) -> Result<(), Error> {
        // A renewal that was cut short may have changed the ETag, which the first try then learns.
        for _ in 0..2 {
            let delete = CasOp::Delete(Type::Value);
            let still_held = self.write(delete, Condition::etag(&self.etag)).await?;
            if still_held.is_none() {
                return Ok(());
            }
        }
        Err(Error::new(Code::Unavailable, "the lock is still held").maybe_applied())
    }

    /// Tries a conditional write. If the key holds this lock afterwards, whether or not the write
    /// was applied, it keeps the ETag and returns the revision.
    async fn write(&mut self, op: CasOp, condition: Condition) -> Result<Option<u64>, Error> {
        let is_delete = matches!(op, CasOp::Delete(_));
        let (decision, is_held) = match self.send(op, vec![condition]).await {
            Ok(decision) if decision.met => (decision, !is_delete),
            Ok(decision) => {
                let is_held = self.is_owner_in(&decision);
                (decision, is_held)
            }
            // A linearizable read tells whether the write was applied.
            Err(error) if error.applied == Applied::Unknown => {
                let read = self
                    .send(CasOp::Read, Vec::new())
                    .await
                    .map_err(|_| error)?;
                let is_held = self.is_owner_in(&read);
                (read, is_held)
            }
            Err(error) => return Err(error),
        };
        if !is_held {
            return Ok(None);
        }

        self.etag = decision.etag.unwrap_or_default();
        Ok(Some(decision.revision))
    }

    async fn send(&self, op: CasOp, conditions: Vec<Condition>) -> Result<Decision, Error> {
        let request = CasRequest {
            conditions,
            return_previous: true,
            ..CasRequest::new(op)
        };
        self.client.on_key(&self.key, None, request.into()).await
    }

    /// Whether the value that a request found is this lock's.
    fn is_owner_in(&self, decision: &Decision) -> bool {
        matches!(&decision.entries[..], [only] if only.value.bytes == self.owner)
    }
}

fn lost() -> Error {
    Error::new(
        Code::ConditionFailed,
        "the lock has run out, or was taken from its holder",
    )
}
