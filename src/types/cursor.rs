//! A position in a listing, as URL-safe text.
//!
//! A cursor holds the last name that was listed, and a checksum. The checksum is seeded with a
//! `binding` that identifies the listing, so that another listing's cursor is refused.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::protocol::MAX_KEY;

pub fn encode(name: &[u8], binding: u64) -> String {
    let checksum = xxh3_64_with_seed(name, binding);
    URL_SAFE_NO_PAD.encode([name, &checksum.to_le_bytes()].concat())
}

/// `None` if the cursor is damaged, or was made with another binding.
pub fn decode(cursor: &str, binding: u64) -> Option<Vec<u8>> {
    decode_any_length(cursor, binding).filter(|name| name.len() <= MAX_KEY)
}

/// As [`decode`], for a cursor that holds something other than a name.
pub(super) fn decode_any_length(cursor: &str, binding: u64) -> Option<Vec<u8>> {
    let bytes = URL_SAFE_NO_PAD.decode(cursor).ok()?;
    let (name, checksum) = bytes.split_last_chunk()?;
    let is_valid = xxh3_64_with_seed(name, binding) == u64::from_le_bytes(*checksum);
    is_valid.then(|| name.to_vec())
}
