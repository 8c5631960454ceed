//! What applications store, built on the coordinator's reads and writes of records.
//!
//! | Type | Its records |
//! |---|---|
//! | Value | The key's head, with one version for each sibling |
//! | Map, set | One for each element, and a mark in the head |
//! | Counter | The head, with one running total for each actor |
//!
//! So one merge, one repair and one reaper serve them all.

mod cache;
mod collections;
mod counters;
mod expiry;
mod history;
mod key;
mod listing;
mod model;
mod pager;
mod scope;
mod values;

pub use expiry::expire_forever;
pub use key::Key;
pub use model::{
    Context, Element, Entry, Item, MAX_ITEMS, MAX_KEY, MAX_VALUE, Options, Page, Read, Selection, Type,
    Value, Written,
};
pub use scope::Scope;
