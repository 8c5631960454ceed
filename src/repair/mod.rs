//! The work that nobody has to ask for: replicas converge, data follows the ring, tombstones go.
//!
//! # Three means of repair
//!
//! A write is acknowledged when W of its N replicas have it, so the others may miss it. Say that C
//! is down while A and B take a write. When C is back, whichever of these comes first repairs it:
//!
//! 1. *Read repair.* A read of the key finds C's copy stale, and sends it the merged record. This
//!    is the coordinator's work, and helps only the keys that are read.
//! 2. *Hinted handoff.* The replica that minted the write has kept a hint, the address that C
//!    missed, and pushes the record to C. This is quick, but hints are in memory, and a restart
//!    loses them.
//! 3. *Anti-entropy.* Every few seconds C compares Merkle trees with A and with B, and pulls what
//!    differs. This alone makes the replicas converge. The other two only do it sooner.
//!
//! # Transfers and rebuilds
//!
//! In a ring change, each new replica of a shard pulls it from a majority of the old ones. Once
//! enough nodes report that they have their data, the reconciler makes the new ring the only one. A
//! former replica then hands off its records, and drops them. A node whose copy was lost or damaged
//! rebuilds it in the same way as a new replica, and that copy counts toward no read until it has.
//!
//! # Invariants
//!
//! - These tasks move data in only two ways, `pull` and `push`, and the receiver always merges. So
//!   repair can be repeated, interrupted or reordered without harm.
//! - All of it carries a fence, and a replica refuses what began in an earlier ring epoch or GC
//!   epoch.
//! - A node drops a record that it holds for others only when every replica has it on disk.
//! - A tombstone is dropped only when no copy of what it deleted can arrive. `reaping` has the
//!   proof.
//!
//! | Task | Job |
//! |---|---|
//! | `anti_entropy` | Pulls from every node that shares a shard with this one |
//! | `hinted_handoff` | Pushes the writes that a peer missed |
//! | `transfer` | Pulls the shards that a ring change brings, or that must be rebuilt |
//! | `handoff` | Pushes, and then drops, the records of which this node is no replica |
//! | `stranded` | Takes back quarantined records, where no replica is left to rebuild from |
//! | `reconciler` | Finishes ring changes and starts GC epochs, from all members' reports |
//! | `reaping` | Drops tombstones and trims vector clocks |
//! | `erase` | Erases what range tombstones hide |
//! | `load`, `scrub` | Read the disk: at start to build the Merkle trees, and then to find damage |
//! | `key_index`, `indexes` | Build the key indexes of scans, and the indexes of queries |
//! | `purge` | Deletes dropped namespaces |
//!
//! | Other file | Job |
//! |---|---|
//! | `service` | [`Repair`], which starts the tasks and answers questions about them |
//! | `context`, `state`, `throttle` | What the tasks share |
//! | `session`, `pull`, `push` | Exchanging records with one peer |
//! | `report`, `survey` | What a node tells the others about its data |

mod anti_entropy;
mod context;
mod erase;
mod handoff;
mod hinted_handoff;
mod indexes;
mod key_index;
mod load;
mod pull;
mod purge;
mod push;
mod reaping;
mod reconciler;
mod report;
mod scrub;
mod service;
mod session;
mod state;
mod stranded;
mod survey;
mod throttle;
mod transfer;

pub use report::{Reports, has_finished_transfer};
pub use service::Repair;
pub use throttle::{BACKGROUND_RECORDS_PER_SECOND, Throttle};
