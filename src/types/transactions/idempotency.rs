//! Repeats the first answer to a request that has an idempotency key.
//!
//! The answer is a record of the namespace, placed by that key. It is written by the same transaction, and
//! expires.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::draft::Draft;
use super::job::{decode, encode};
use crate::env::{Bug, Mark};
use crate::protocol::{Options, Outcome, Request};
use crate::version::{Address, Expiry, Payload};
use crate::{Code, Error};

const KEPT_FOR: Duration = Duration::from_secs(600);

/// One request's claim to an idempotency key.
pub(super) struct Claim {
    address: Address,
    fingerprint: Bytes,
}

#[derive(Serialize, Deserialize)]
struct KeptAnswer<T> {
    fingerprint: Bytes,
    outcome: T,
}

impl Claim {
    pub fn new(address: Address, request: &Request) -> Result<Self, Error> {
        // A repeat may have another timeout or other quorums.
        let mut request = request.clone();
        if let Some(options) = request.options_mut() {
            *options = Options {
                ttl: options.ttl,
                ..Options::default()
            };
        }
        let fingerprint = xxh3_128(&encode(&request)?).to_be_bytes();
        Ok(Self {
            address,
            fingerprint: Bytes::copy_from_slice(&fingerprint),
        })
    }

    /// `None` if the key is new. Fails if it was used for another request.
    pub async fn earlier_answer(&self, draft: &Draft) -> Result<Option<Outcome>, Error> {
        let env = draft.keyspace().env();
        if !draft.now().is_known() {
            return Err(Error::time_unknown());
        }
        let kept = read_answer(draft, &self.address).await?;
        let Some(kept) = kept.filter(|_| !env.planted(Bug::ForgetIdempotencyKey)) else {
            return Ok(None);
        };

        let kept: KeptAnswer<Outcome> = decode(&kept)?;
        if kept.fingerprint != self.fingerprint {
            let detail = "the idempotency key was used for another request";
            return Err(Error::new(Code::IdempotencyKeyReused, detail));
        }
        env.mark(Mark::IdempotencyKeyFound);
        Ok(Some(kept.outcome))
    }

    pub fn keep(self, draft: &Draft, outcome: &Outcome) -> Result<(), Error> {
        let kept = KeptAnswer {
            fingerprint: self.fingerprint,
            outcome,
        };
        write_answer(draft, self.address, encode(&kept)?, KEPT_FOR);
        Ok(())
    }
}

pub(super) fn write_answer(draft: &Draft, address: Address, answer: Bytes, kept_for: Duration) {
    let expiry = Expiry::until(Some(draft.now().plus(kept_for)));
    draft.write(address, Some((Payload::value(answer, None), expiry)));
}

/// An answer holds until it is swept, which takes the clocks of its replicas. This node's alone may be wrong.
pub(super) async fn read_answer(draft: &Draft, address: &Address) -> Result<Option<Bytes>, Error> {
    let record = draft.read(address).await?;
    let Some(kept) = record.values().find(|it| !it.expiry.is_freed()) else {
        return Ok(None);
    };
    let deadline = draft.scope()?.deadline();
    if kept.expiry.is_over(draft.now()) && draft.cache().is_swept(address, deadline).await? {
        return Ok(None);
    }
    kept.payload.decompressed().map(Some)
}
