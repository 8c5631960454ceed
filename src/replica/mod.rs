//! One node's own copies, with their hash trees and hints.
//!
//! A replica knows nothing of quorums. It reads, merges and mints under a lock per shard, and refuses
//! any work whose stamp is not its own: that *fence* is what makes ring changes and reaping safe.

mod acceptor;
mod browse;
mod cache;
mod copies;
mod hints;
mod index;
mod memory;
mod scan;
mod serve;
mod set_aside;
mod standing;
mod tidy;
mod tree;
mod walk;

pub use cache::size_of_entry;
pub use copies::{Dots, Holding, Replica};
pub use hints::Hints;
pub use index::Index;
pub use memory::{Memory, largest_in_memory};
pub use serve::{GROUPS, group_of};
pub use standing::Standing;
pub use tree::Summary;
