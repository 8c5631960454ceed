//! One node's own copies, with their Merkle trees and hints.
//!
//! A replica knows nothing of quorums. It reads, merges and mints under a lock per shard, and refuses
//! any work whose stamp is not its own: that *fence* is what makes ring changes and reaping safe.

mod acceptor;
mod cache;
mod copies;
mod hints;
mod index;
mod memory;
mod quarantine;
mod read_range;
mod replica_state;
mod scan;
mod serve;
mod tidy;
mod tree;
mod walk;

pub use cache::size_of_entry;
pub use copies::{Dots, Holding, Replica};
pub use hints::Hints;
pub use index::Index;
pub use memory::{Memory, largest_in_memory};
pub use replica_state::ReplicaState;
pub use serve::{GROUPS, group_of};
pub use tree::Summary;
