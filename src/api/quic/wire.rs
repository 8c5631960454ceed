//! What the native API adds to [`Request`](crate::api::Request) and [`Response`]. docs/quic-api.md
//! specifies it.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::api::Response;
use crate::types::MAX_VALUE;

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

/// The body of every frame from a node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome<T = Response> {
    Ok(T),
    Error(Error),
}

impl<T> From<Result<T, Error>> for Outcome<T> {
    fn from(result: Result<T, Error>) -> Self {
        result.map_or_else(Self::Error, Self::Ok)
    }
}

impl<T> Outcome<T> {
    pub fn into_result(self) -> Result<T, Error> {
        match self {
            Self::Ok(answer) => Ok(answer),
            Self::Error(error) => Err(error),
        }
    }
}
