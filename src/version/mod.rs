//! Versions: how replicas tell a newer write from a concurrent one. This module does no I/O.
//!
//! # Vector clocks and dots
//!
//! Wall clocks cannot say whether one write was made in knowledge of another. Dynamo uses a *vector
//! clock* for that: a counter for each [`Actor`], here one run of a node that takes writes from
//! clients. `{A:2, B:1}` stands for A's writes up to 2 and B's up to 1, and is said to *cover*
//! them.
//!
//! A plain vector clock fails when two clients write through the same node: the second write gets
//! the higher counter, and seems to replace a value that its client never read. A *dotted version
//! vector* mends this by keeping a write's identity apart from its past:
//!
//! - A [`Dot`], an actor and one counter, names one write. To *mint* a write is to give it its dot.
//! - A [`Record`] holds the live [`Version`]s at one [`Address`], each with its dot, and one vector
//!   clock that covers every write that the record has heard of.
//! - A read returns a [`CausalContext`], the dots that the reader has heard of. A write that brings
//!   it back replaces exactly those versions. Any others stay beside the new one, as *siblings*.
//!
//! So a dot that the clock covers and the record does not hold is *dead*: that write was
//! overwritten or deleted. A delete adds no version, and a record with only a clock is a
//! *tombstone*.
//!
//! | Step | Versions at A | Clock at A |
//! |---|---|---|
//! | A mints "milk" | `A1` milk | `{A:1}` |
//! | Ann and Bob both read, and get the context `{A:1}` | | |
//! | Ann writes "eggs" with it | `A2` eggs | `{A:2}` |
//! | Bob writes "tea" with it, which does not cover `A2` | `A2` eggs, `A3` tea | `{A:3}` |
//! | Ann reads both, and deletes with `{A:3}` | none | `{A:3}` |
//!
//! # The merge is a CRDT
//!
//! [`Record::merge`] unites the clocks, and keeps each version unless the other side knows it to be
//! dead. Say that replica B was cut off after the first step, and took a write with no context:
//!
//! ```text
//! A        clock {A:3}        no versions
//! B        clock {A:1, B:4}   A1 milk, B4 jam
//! merged   clock {A:3, B:4}   B4 jam
//! ```
//!
//! A covers `A1` and does not hold it, so the milk goes. A never heard of `B4`, so the jam stays.
//!
//! The merge is commutative, associative and idempotent, which makes a record a state-based CRDT:
//! replicas that have received the same records agree, in whatever order and however often they
//! came. Replication, read repair, hinted handoff and anti-entropy therefore all just merge.
//!
//! # Invariants
//!
//! - The clock is sorted by actor and covers every version. The versions are sorted by dot, and no
//!   dot occurs twice. Debug builds assert that an operation on such a record leaves it so.
//! - A dot is minted once, and its payload never changes, apart from being freed once it has expired.
//! - An actor mints only into a store that holds all its earlier writes. Otherwise its clock entry
//!   would declare writes dead that nobody replaced.
//! - A write kills a version only where whatever replaced that version arrives too. Otherwise a
//!   replica would be left with neither, and a read there would find nothing.
//! - A dead clock entry is forgotten only when no copy of what it killed can arrive any more. Each
//!   entry carries a [`GcEpoch`] for this, and `repair` advances the epochs.
//!
//! Counters follow the wall clock where they can, so real ones have gaps. That only orders
//! siblings.
//!
//! # Files
//!
//! | File | Job |
//! |---|---|
//! | `address` | Where a record lives, and ranges of addresses |
//! | `gc_epoch` | The epochs that tell when a tombstone may go |
//! | `clock` | Actors, dots and vector clocks |
//! | `expiry`, `payload` | What a version holds, and for how long |
//! | `record` | The record and its merge |
//! | `roles` | What copies of a record disagree on |
//! | `counter` | A counter's totals, and what its deletes leave |
//! | `causal_context` | What a client has read, and so what its write replaces |
//! | `spared` | What a value's context leaves of a key's other types |
//! | `header` | A key's type and expiry, as its head record gives them |
//! | `range_tombstone`, `frontier` | Deleting a whole collection or namespace in one write |
//! | `freed` | Expired versions that have lost their bytes |
//! | `manifest` | Versions that stand for large values |
//! | `edit` | A client's write to one record |
//! | `ballot` | Paxos state inside a record |
//! | `decided_count` | An increment of a counter that Paxos decides |
//! | `tree_node` | The nodes of a counted B-tree, as they are stored |
//! | `defaults` | Leaving out the fields that release 1 cannot read |
//! | `reaping` | Forgetting dead clock entries |

mod address;
mod ballot;
mod causal_context;
mod clock;
mod counter;
mod decided_count;
mod defaults;
mod edit;
mod expiry;
mod freed;
mod frontier;
mod gc_epoch;
mod header;
mod manifest;
mod payload;
mod range_tombstone;
mod reaping;
mod record;
mod roles;
mod spared;
#[cfg(test)]
mod tests;
mod tree_node;

pub use address::{Address, AddressRange, Kind, LEAVES, leaf_of};
pub use ballot::{BALLOT_STRIDE, Lineage, Proposal, ballot_above, is_later_ballot};
pub use causal_context::CausalContext;
pub use clock::{Actor, Dot};
pub use edit::{Action, Edit};
pub use expiry::Expiry;
pub use frontier::Frontier;
pub use gc_epoch::GcEpoch;
pub use header::{Header, SEALING_DELAY, check_overflow};
pub use payload::{DeletesSeen, Payload, Role, Version};
pub use range_tombstone::{DeletedRange, RangeTombstone};
pub use record::{Record, Records};
pub use roles::Roles;
pub use spared::Forgotten;
pub use tree_node::{Child, Node, Pair, Tree, TreeRoots};
