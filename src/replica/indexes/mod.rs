//! This node's part of each index: the entries of the records that it holds.
//!
//! Entries are staged in one batch with their record, whatever has changed that: a write, repair, a transfer or an
//! expiry. They are never sent to another replica, so none of those needs to know of indexes. Every sibling has its
//! entries, and so has a version that has expired or is hidden, until it is dropped.
//!
//! # Invariants
//!
//! - From the moment that a node has an index, each change of a record keeps its entries.
//! - An index that is *built* has every entry of every stored record. Only then does it answer a query.
//! - It may have more, such as those of a record that was found damaged. An entry is only a reason to read a key.
//!
//! | File | Job |
//! |---|---|
//! | `entries` | The entries of a record, and the writes that keep them |
//! | `build` | Entering the records that were there first, and deleting a dropped index |
//! | `local` | Which indexes this node has, and how far each is built |
//! | `read` | Answering a query |

mod build;
mod entries;
pub(super) mod local;
mod read;

pub use build::IndexBuilder;
pub(super) use entries::entry_writes;
pub use entries::first_writes;
pub(super) use read::read_index;
