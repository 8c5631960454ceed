//! Requests on the types other than plain values: sets, counters, expiring keys, caches, registers
//! and lists.
//!
//! As in Jepsen, a request is an [`Invocation`] and its answer a [`Completion`]. Both speak only of
//! numbers, which keeps the checkers' models small. `request` turns an invocation into what a node
//! understands, and `completion` turns the node's response back into numbers.

mod completion;
mod invocation;
mod request;

pub use completion::{Completion, micros_since_start, number};
pub use invocation::{Invocation, MAP_PREFIX, SORTED_PREFIX};
pub use request::{delete_tree, padded, text};
