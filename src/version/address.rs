//! Where a record lives within its namespace and partition.

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

/// The part that a record plays under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// The one record that every key has. It holds a plain value.
    Head = 0,
}

/// A record's kind and key, as bytes that sort by kind and then by key.
///
/// Replication and repair treat it as opaque, so they serve any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address(Bytes);

impl Address {
    pub fn head(key: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(1 + key.len());
        bytes.put_u8(Kind::Head as u8);
        bytes.put_slice(key);
        Self(bytes.into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(bytes))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The client's key.
    pub fn key(&self) -> Bytes {
        self.0.slice(self.0.len().min(1)..)
    }
}
