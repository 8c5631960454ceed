//! Turns a stored version into the entry that a client sees.

use std::fmt::Write as _;

use crate::Error;
use crate::protocol::{Entry, Value, WallTime};
use crate::version::{Dot, Payload, Version};

/// A version's ETag is its dot, which no other write shares.
pub fn etag(dot: Dot) -> String {
    let mut etag = String::with_capacity(33);
    let _ = write!(etag, "{:x}-{:x}", dot.counter, dot.actor.0);
    etag
}

/// The entry expires with the version or with its collection, whichever comes first.
pub(super) fn entry_of_version(
    version: &Version,
    collection_expires: Option<WallTime>,
) -> Result<Entry, Error> {
    let own_expires = version.expiry.until;
    let expires = own_expires.into_iter().chain(collection_expires).min();
    entry_of_payload(&version.payload, etag(version.dot), expires)
}

pub(super) fn entry_of_payload(
    payload: &Payload,
    etag: String,
    expires: Option<WallTime>,
) -> Result<Entry, Error> {
    Ok(Entry {
        value: value_of_payload(payload)?,
        etag,
        expires: expires.map(Into::into),
        time: payload.attributes.time.map(Into::into),
    })
}

pub(super) fn value_of_payload(payload: &Payload) -> Result<Value, Error> {
    Ok(Value {
        bytes: payload.decompressed()?,
        content_type: payload.content_type.clone(),
    })
}
