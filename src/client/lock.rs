//! A lock that is held for a time.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Client;
use crate::protocol::{CasOp, CasRequest, Decision};
use crate::{Applied, Code, Condition, Error, Type};

/// A lease on a key, from [`Client::try_lock`]. Dropping it lets it run out.
///
/// A holder can be paused beyond its lease without knowing. So whatever the lock guards should be given
/// the [token](Lock::token) with each request, and refuse one below the highest that it has seen.
#[derive(Debug)]
#[must_use]
pub struct Lock {
    client: Client,
    key: Bytes,
    /// The value, by which a holder knows its own write when a reply is lost.
    owner: String,
    etag: String,
    token: u64,
    lease: Duration,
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
        let (client, key) = (self.with_ttl(lease), Bytes::copy_from_slice(key.as_ref()));
        let owner = format!("{:032x}", rand::random::<u128>());
        let mut lock = Lock {
            client,
            key,
            owner,
            etag: String::new(),
            token: 0,
            lease,
            renewed: Instant::now(),
        };
        let taken = lock
            .write(CasOp::Put(lock.owner.as_str().into()), Condition::Absent)
            .await?;
        Ok(taken.map(|token| Lock { token, ..lock }))
    }
}

impl Lock {
    /// Higher than that of every earlier holder. A renewal keeps it.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// What is left of the lease by this machine's clock, counted from before it was asked for.
    pub fn remaining(&self) -> Duration {
        self.lease.saturating_sub(self.renewed.elapsed())
    }

    /// Starts the lease anew. It fails with [`Code::ConditionFailed`] if the lock has been lost.
    pub async fn renew(&mut self) -> Result<(), Error> {
        let (asked, old) = (Instant::now(), self.etag.clone());
        self.write(
            CasOp::Touch(Type::Value, self.lease.into()),
            Condition::etag(&old),
        )
        .await?
        .ok_or_else(lost)?;
        if self.etag == old {
            return Err(Error::new(
                Code::Unavailable,
                "the lock is still held, but was not renewed",
            ));
        }
        self.renewed = asked;
        Ok(())
    }

    /// Runs `work` and renews the lock meanwhile. If the lock is lost, `work` is dropped.
    pub async fn hold<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let keep = async {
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
            () = keep => Err(lost()),
            done = work => Ok(done),
        }
    }

    /// Frees the key, unless somebody else holds it by now.
    pub async fn release(mut self) -> Result<(), Error> {
        // A renewal that was cut short may have changed the ETag, which the first try then learns.
        for _ in 0..2 {
            if self
                .write(CasOp::Delete(Type::Value), Condition::etag(&self.etag))
                .await?
                .is_none()
            {
                break;
            }
        }
        Ok(())
    }

    /// The revision, if the key holds this lock afterwards.
    async fn write(&mut self, act: CasOp, condition: Condition) -> Result<Option<u64>, Error> {
        let (is_delete, ask) = (matches!(act, CasOp::Delete(_)), |step: CasRequest| {
            self.client.on_key::<Decision>(
                &self.key,
                None,
                CasRequest {
                    return_previous: true,
                    ..step
                }
                .into(),
            )
        });
        let is_ours = |decision: &Decision| matches!(&decision.entries[..], [only] if only.value.bytes == self.owner);
        let held = match ask(CasRequest {
            conditions: vec![condition],
            ..CasRequest::new(act)
        })
        .await
        {
            Ok(decision) if decision.met => Some(decision).filter(|_| !is_delete),
            Ok(decision) => Some(decision).filter(is_ours),
            Err(error) if error.applied == Applied::Unknown => {
                Some(ask(CasRequest::new(CasOp::Read)).await.map_err(|_| error)?).filter(is_ours)
            }
            Err(error) => return Err(error),
        };
        Ok(held.map(|decision| {
            self.etag = decision.etag.unwrap_or_default();
            decision.revision
        }))
    }
}

fn lost() -> Error {
    Error::new(
        Code::ConditionFailed,
        "the lock has run out, or was taken from its holder",
    )
}
