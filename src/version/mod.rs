//! Dotted version vectors: how replicas tell a newer write from a concurrent one. Pure.
//!
//! Every write is named by a [`Dot`]: the actor that minted it and that actor's counter. A [`Record`]
//! is the versions that are live at one address, with a clock of every dot that it has ever seen.
//! A dot that the clock covers but the record no longer holds was overwritten or deleted. That is
//! all that merging needs: keep a version unless the other side knows it to be dead. Concurrent
//! writes know nothing of each other, so both stay, as siblings.
//!
//! A client that reads is given what it has [`CausalContext`], and a write that brings this back kills exactly
//! those versions. A delete is a write that adds none, and leaves a clock alone: the tombstone.
//!
//! Clocks would grow for ever, so each entry is stamped with the [`GcEpoch`] in which it last changed.
//! `repair` proves when every replica has learnt of a round's changes, and dead entries then go.

mod address;
mod ballot;
mod causal_context;
mod clock;
mod edit;
mod header;
mod payload;
mod record;
#[cfg(test)]
mod tests;

pub use address::{Address, AddressRange, Kind};
pub use ballot::{BALLOT_STRIDE, Proposal, ballot_above};
pub use causal_context::CausalContext;
pub use clock::{Actor, Dot, GcEpoch};
pub use edit::{Action, Edit};
pub use header::{Header, check_overflow};
pub use payload::{Expiry, Payload, Role, Version};
pub use record::Record;

/// Records with their addresses, all of one shard.
pub type Records = Vec<(Address, Record)>;
