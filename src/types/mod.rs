//! What applications store, built on the coordinator's reads and writes of records.
//!
//! | Type | Its records |
//! |---|---|
//! | Value | The key's head, with one version for each sibling |
//! | Map, set | One for each element, and a mark in the head |
//! | Counter | The head, with one running total for each actor |
//! | List, sorted set | The head, and the other nodes of its B-trees |
//!
//! So one merge, one repair and one reaper serve them all.

mod any;
mod cache;
mod collections;
mod conditional;
mod counters;
pub mod cursor;
mod expiry;
mod history;
mod key;
mod keyspace;
mod listing;
mod pager;
mod role;
mod scope;
mod sweep;
mod values;

pub use conditional::settle_forever;
pub use expiry::expire_forever;
pub use key::Key;
pub use keyspace::Keyspace;
pub use scope::{Scope, etag};
