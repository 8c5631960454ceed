//! Conditional writes: "apply this step to the current value", linearizably.
//!
//! A step goes to the key's preferred replica and waits in a [`queue`]. That node wins a ballot, applies
//! all the waiting steps to one [`draft`], and proposes the result. So a hot key costs one round of
//! Paxos for many steps, and proposers meet only when nodes disagree about who is up.

mod draft;
mod leftovers;
mod lists;
mod output;
mod queue;
mod route;
mod sorted;
mod tree;

pub use leftovers::settle_forever;
pub(super) use queue::Queues;
use route::ForwardedCas;
