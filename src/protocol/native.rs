//! What the native QUIC API has besides requests and responses: a login, and a limit on size.
//! docs/quic-api.md specifies it.

use serde::{Deserialize, Serialize};

use super::MAX_VALUE;
use crate::{Code, Error};

/// The longest request: the largest value, and room for all that comes with it.
pub const MAX_REQUEST: usize = MAX_VALUE + (1 << 20);

/// A client's first frame.
#[derive(Serialize, Deserialize)]
pub struct Login {
    pub token: Option<String>,
}

/// The answer to a [`Login`] that is accepted.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// The release of ringkv that the node runs.
    pub version: String,
}

/// The error for a request that cannot be decoded. The decoder may quote the request, so its
/// message is escaped and cut short.
pub fn malformed(cause: &rmp_serde::decode::Error) -> Error {
    let cause: String = cause.to_string().escape_debug().take(300).collect();
    Error::new(
        Code::BadRequest,
        format!("the request is malformed, or from a later release: {cause}"),
    )
}
