//! A client's idempotency key, and the answer that is kept under it. Both kinds of namespace use this.
//!
//! The answer is a record that expires, chosen together with its write. It counts until the sweep has deleted
//! or freed it, which `replica::answer_hold` allows after ten minutes. So no clock can end it early.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::env::{Bug, Env, Mark};
use crate::protocol::{Options, Outcome, Request};
use crate::version::{Record, Version};
use crate::{Code, Error};

const MAX_KEY_BYTES: usize = 255;

/// Tells a repeat from another request under the same idempotency key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::types) struct Fingerprint(pub Bytes);

#[derive(Serialize, Deserialize)]
struct KeptAnswer<T> {
    fingerprint: Fingerprint,
    outcome: T,
}

impl Fingerprint {
    pub fn of(request: &Request) -> Self {
        // A repeat may have another timeout or other quorums, and may have uploaded its value again.
        let mut request = request.clone();
        if let Some(options) = request.options_mut() {
            *options = Options {
                ttl: options.ttl,
                ..Options::default()
            };
        }
        if let Request::Key(request) = &mut request {
            request.op.manifests_mut().for_each(|it| *it = it.content());
        }
        Self(hash(&encode(&request)))
    }

    /// The bytes to keep for a repeat.
    pub fn keep<T: Serialize>(&self, outcome: &Outcome<T>) -> Bytes {
        encode(&KeptAnswer {
            fingerprint: self.clone(),
            outcome,
        })
    }

    /// The answer in the bytes that were kept. Fails if those were for another request.
    pub fn recall<T: DeserializeOwned>(
        &self,
        env: &Env,
        kept: Option<Bytes>,
    ) -> Result<Option<Outcome<T>>, Error> {
        let Some(kept) = kept.filter(|_| !env.planted(Bug::ForgetIdempotencyKey)) else {
            return Ok(None);
        };
        let kept: KeptAnswer<Outcome<T>> = rmp_serde::from_slice(&kept).map_err(|cause| {
            let detail = format!("the answer to the idempotency key is garbled: {cause}");
            Error::new(Code::Internal, detail).maybe_applied()
        })?;
        if kept.fingerprint != *self {
            return Err(key_reused());
        }
        env.mark(Mark::IdempotencyKeyFound);
        Ok(Some(kept.outcome))
    }
}

pub(in crate::types) fn check_key(key: &str) -> Result<(), Error> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Ok(());
    }
    let detail = format!("an idempotency key has from 1 to {MAX_KEY_BYTES} bytes");
    Err(Error::new(Code::BadRequest, detail))
}

pub(in crate::types) fn key_reused() -> Error {
    let detail = "the idempotency key was used for another request";
    Error::new(Code::IdempotencyKeyReused, detail)
}

/// The versions of a record that still count, expired or not.
pub(in crate::types) fn unswept(record: &Record) -> impl Iterator<Item = &Version> {
    record.values().filter(|it| !it.expiry.is_freed())
}

pub(in crate::types) fn hash(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&xxh3_128(bytes).to_be_bytes())
}

/// By name, since requests and responses leave out the fields that they do not use.
fn encode(message: &impl Serialize) -> Bytes {
    let bytes = rmp_serde::to_vec_named(message).expect("our own types encode into memory");
    bytes.into()
}
