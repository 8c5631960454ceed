//! A request that waits for one key.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{MAX_TIMEOUT, Options, Type};
use crate::{Code, Error};

/// It changes nothing, so it may be given up or sent again at any time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    pub namespace: String,
    pub key: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Bytes>,
    pub until: Until,
    /// Five minutes at most. The `timeout` of the options is that of each look at the key.
    pub at_most: Duration,
    #[serde(default)]
    pub options: Options,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// The versions of the value are not just those with these ETags. Answered by `Read`, also when the time is up.
    Differs(Vec<String>),
    /// The key exists, and it is this waiter's turn to pop from it as a list or sorted set. Answered by `Summary`,
    /// which has no type if the time is up.
    HasItems(Type),
}

pub fn check_wait(at_most: Duration) -> Result<Duration, Error> {
    if at_most > MAX_TIMEOUT {
        return Err(Error::new(
            Code::BadRequest,
            "a wait lasts five minutes at most",
        ));
    }
    Ok(at_most)
}
