//! A library of Lua functions, for the Redis protocol.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Lua source, and the names of the functions that it registers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub source: Bytes,
    pub functions: Vec<String>,
}
