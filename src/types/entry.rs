//! Turns a stored version into the entry that a client sees.

use std::fmt::Write as _;

use crate::Error;
use crate::protocol::{Entry, Summary, Type, Value, WallTime};
use crate::version::{Actor, Dot, Header, Payload, Record, Role, Version};

/// A version's ETag is its dot, which no other write shares.
pub fn etag(dot: Dot) -> String {
    let mut etag = String::with_capacity(33);
    let _ = write!(etag, "{:x}-{:x}", dot.counter, dot.actor.0);
    etag
}

pub fn is_etag_of_conditional_write(etag: &str) -> bool {
    let actor = etag.rsplit('-').next().unwrap_or_default();
    u64::from_str_radix(actor, 16) == Ok(Actor::DECIDED.0)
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

pub(super) fn summary_of_head(head: &Record, header: &Header) -> Summary {
    let Some(&role) = header.types.first() else {
        return Summary::default();
    };
    let expires = if role.has_own_expiry() {
        let is_visible = |version: &&Version| header.is_visible(version);
        let latest = match role {
            Role::Value => head.values().rfind(is_visible),
            _ => head.with_role(role).rfind(is_visible),
        };
        latest.and_then(|latest| latest.expiry.until)
    } else {
        header.until
    };
    Summary {
        holds: Some(Type::of(role)),
        expires: expires.map(Into::into),
    }
}

pub(super) fn value_of_payload(payload: &Payload) -> Result<Value, Error> {
    let manifest = payload.is_manifest().then(|| payload.manifest()).flatten();
    Ok(Value {
        bytes: match manifest {
            Some(_) => Default::default(),
            None => payload.decompressed()?,
        },
        content_type: payload.content_type.clone(),
        manifest: manifest.map(Box::new),
    })
}
