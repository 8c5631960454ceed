//! What the members must agree on about a namespace's change feed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feed {
    pub kept_for: Duration,
    /// The config epoch in which its logs began. It moves on whenever keys may change with no entry in any log,
    /// which ends every cursor.
    pub began: u64,
    /// How many members have left, and taken their logs along.
    pub departures: u64,
    /// The lowest N that the namespace has had since it got the feed: in how many logs a change is at least.
    pub fewest_replicas: u8,
}
