//! The content of large values, and the log of what their readers got.
//!
//! A large value is known by its media type, which its manifest carries, and from which all its bytes follow.

use bytes::Bytes;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use ringkv::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::history::Op;

/// Every put in this namespace is an upload. The checkers of plain values judge it.
pub const NAMESPACE: &str = "large";
/// Here uploads also expire, have conditions and a history, are flushed, stall and are given up.
pub const UPLOADS_NAMESPACE: &str = "uploads";
/// The media type of an upload that is never finished.
pub const UNFINISHED: &str = "sim/unfinished";

/// A reader's attempt at one version.
pub struct Downloaded {
    /// From the read of the manifest to that of the last chunk.
    pub op: Op,
    pub media_type: String,
    pub result: Fetched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetched {
    /// It got the bytes that it asked for.
    Right,
    Wrong,
    /// It was told that the value had been replaced or deleted meanwhile.
    Gone,
    /// It was told that no replica has a chunk that the value needs.
    Lost,
    Failed,
}

/// Up to five chunks of noise.
pub fn content_of(media_type: &str) -> Bytes {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(xxh3_64(media_type.as_bytes()));
    let mut bytes = vec![0; rng.random_range(0..=80)];
    rng.fill(&mut bytes[..]);
    bytes.into()
}

/// What tells a value from all others: its bytes, or the media type of a large one.
pub fn identity_of(value: &Value) -> Bytes {
    match &value.content_type {
        Some(media_type) if value.bytes.is_empty() => media_type.clone().into(),
        _ => value.bytes.clone(),
    }
}
