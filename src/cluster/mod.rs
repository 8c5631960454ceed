//! Who the members are, and which of them are up.

mod swim;

use serde::{Deserialize, Serialize};

pub use swim::{Roster, Swim};

/// An operator's change of membership.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Has this empty, single-node cluster join the one at a peer's QUIC address.
    Join { seed: String },
    /// Moves a live node's data away, after which it stops.
    Leave { name: String },
    /// Drops a node that is gone for good. `force` does so even where data may be lost.
    Remove { name: String, force: bool },
    /// Goes back to the ring from before the change that is under way.
    Abort,
}
