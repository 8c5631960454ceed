//! What ringkv reads inside a value. This module does no I/O.
//!
//! A *document* is a value that is JSON, or a map. An [`Index`] follows its path into one, and turns what it finds
//! into *sort keys*: bytes that compare as the strings or numbers do, or for text one for each word. A replica
//! stores an *entry* for each, and a query's [`Predicate`] is a set of ranges of them.
//!
//! ```text
//! product:7 = {"price": 9.5, "tags": ["green", "new"], "title": "Thé Vert"}
//!
//! index            sort keys       entries
//! $.price number   9.5             9.5 product:7
//! $.tags  string   green, new      green product:7, new product:7
//! $.title text     the, vert       the product:7, vert product:7
//! ```
//!
//! Replicas and coordinators run the same code, so a document that passes a predicate has an entry in its ranges.
//!
//! | File | Job |
//! |---|---|
//! | `json`, `path` | Reading parts of JSON without losing digits, and naming those parts |
//! | `number`, `words` | The sort keys of numbers, and of text |
//! | `index` | What an index finds in a document |
//! | `entry` | The bytes of entries |
//! | `predicate` | A client's filter, checked against its index |
//! | `merge_patch` | Changing a part of a JSON value |

pub mod entry;
mod index;
mod json;
mod merge_patch;
pub mod number;
mod path;
mod predicate;
#[cfg(test)]
mod tests;
mod words;

pub use index::{Content, Index, IndexId};
pub use json::{Json, Members};
pub use merge_patch::merge_patch;
pub use predicate::{Predicate, SortKeyRanges, single_in};
