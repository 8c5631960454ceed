//! The form in which the config keeps an access token, so that reading the config reveals none.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// A token is 256 random bits, so a fast hash is enough to hide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TokenHash(pub [u8; 32]);

impl TokenHash {
    pub fn of(text: &str) -> Self {
        let hash = digest(&SHA256, text.as_bytes());
        Self(hash.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}
