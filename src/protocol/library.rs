//! A library of Lua functions, for the Redis protocol.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub source: Bytes,
    pub functions: Vec<String>,
}
