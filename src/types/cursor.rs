//! A place in a listing, as URL-safe text: the last name, and a checksum that ties it to the listing.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::protocol::MAX_KEY;

pub fn encode(name: &[u8], binding: u64) -> String {
    URL_SAFE_NO_PAD.encode([name, &xxh3_64_with_seed(name, binding).to_le_bytes()].concat())
}

pub fn decode(cursor: &str, binding: u64) -> Option<Vec<u8>> {
    let bytes = URL_SAFE_NO_PAD.decode(cursor).ok()?;
    let (name, sum) = bytes.split_last_chunk()?;
    (name.len() <= MAX_KEY && xxh3_64_with_seed(name, binding) == u64::from_le_bytes(*sum))
        .then(|| name.to_vec())
}
