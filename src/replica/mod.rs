//! One node's copies of the data.
//!
//! A replica knows nothing of quorums. It reads a record, merges another node's record into its
//! own, and mints a dot for a client's write. Each of these happens under the lock of the record's
//! shard. None waits for the disk there: it gives up, has the store load what it missed, and runs
//! again, fence check included.
//!
//! # The fence
//!
//! Every piece of work carries a [`Fence`](crate::transport::Fence): the ring epoch and the GC
//! epoch in which it began. A replica refuses work whose fence is not its own.
//!
//! For example, a write sets out in ring epoch 7 and is delayed. Meanwhile a node joins, and copies
//! the partition from this replica in ring epoch 8. If the replica took the write now, it could
//! complete a quorum that the new node never hears of. So it refuses, and the coordinator sends the
//! write again to the replicas of epoch 8. In the same way, a record that was read before a
//! tombstone was reaped cannot arrive afterwards and bring the deleted value back.
//!
//! # Invariants
//!
//! - The fence is checked under the shard's lock. So once a replica has moved on, each earlier
//!   write is either *staged*, which is to say in the store and seen by reads, or will be refused.
//! - An actor is in use only while this store holds all that it has minted, or withholds it.
//! - A copy that may lack an acknowledged write is *rebuilding*, says so in its replies, and counts
//!   toward no read quorum. Any other copy is *in sync*.
//! - The [`ReplicaState`] reaches the disk no later than any record that depends on it.
//!
//! # Files
//!
//! | The core | Job |
//! |---|---|
//! | `local` | [`Replica`], which owns the parts below |
//! | `state`, `shards` | What is known of the copies as a whole, and of each shard |
//! | `record_store`, `write_path`, `update`, `change` | Reading and changing records |
//! | `minter` | Clients' writes |
//! | `serve` | Answering peers |
//! | `merkle`, `trees` | The Merkle trees that anti-entropy compares |
//! | `hints` | What hinted handoff has yet to deliver |
//! | `garbage`, `quarantine` | Dropping records, and putting them out of use |
//!
//! | Built on it | Job |
//! |---|---|
//! | `offers` | Writes that are minted from one copy, and withheld until another agrees |
//! | `paxos` | This node's votes on conditional writes |
//! | `growth` | Which changes a full disk takes |
//! | `alarms`, `change_log` | Who waits for which records to change, and which have |
//! | `upkeep` | What an update does for the sake of other records |
//! | `markers`, `collections`, `unchecked` | Keeping a marker for every element, and finding elements |
//! | `gaps` | Where no live record lies, so that reads skip the dead |
//! | `ledger`, `census` | Counts and frontiers of many records |
//! | `shortcut_queue`, `shortcuts` | Finding gaps and filling ledgers in the background |
//! | `due`, `expiries`, `answer_hold` | What expires next, and what may not yet |
//! | `doomed`, `eraser` | What range tombstones hide, and erasing it |
//! | `accounts`, `accounting`, `sizes` | Keeping gaps, ledgers and due lists in step with the records |
//! | `read_range`, `scan`, `key_index`, `walk`, `stored` | Reading records in order |
//! | `indexes` | The entries by which queries find documents |
//! | `cache` | Namespaces that are kept in memory alone |

mod accounting;
mod accounts;
mod alarms;
mod answer_hold;
mod cache;
mod census;
mod change;
mod change_log;
mod collections;
mod doomed;
mod due;
mod eraser;
mod expiries;
mod gaps;
mod garbage;
mod growth;
mod hints;
mod indexes;
mod key_index;
mod ledger;
mod local;
mod markers;
mod merkle;
mod minter;
mod offers;
mod paxos;
mod quarantine;
mod read_range;
mod record_store;
mod scan;
mod serve;
mod shards;
mod shortcut_queue;
mod shortcuts;
mod sizes;
mod state;
mod stored;
mod trees;
mod unchecked;
mod update;
mod upkeep;
mod walk;
mod write_path;

pub use answer_hold::ANSWER_TTL;
pub use cache::items::size_of_entry;
pub use cache::namespaces::largest_in_memory;
pub use hints::Hints;
pub use indexes::first_writes;
pub use indexes::local::{LocalIndex, Stage};
pub use local::Replica;
pub use minter::Minted;
pub use paxos::acceptor::Promise;
pub use record_store::LocalCopy;
pub use serve::{mention_full_disk, serve, serve_several};
pub use sizes::Sizes;
pub use state::{KeyIndexState, ReplicaState};
pub use trees::{GROUPS, group_of};
pub use unchecked::{Unchecked, UncheckedShards};
pub use walk::WalkStep;
