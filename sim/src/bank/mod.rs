//! Transactions on the accounts, lists and maps of a transactional namespace, and the log of them.
//!
//! Clients work on one *book* at a time: a few keys with one prefix. Every transaction that writes also
//! appends its number to the book's *journal*. So the last read of that shows which were applied, and in
//! what order, even where no client was told.
//!
//! | File | Job |
//! |---|---|
//! | `step` | One operation, as a Redis command and as a typed one |
//! | `transaction` | Several steps, and how a client draws them |
//! | `query` | A step that reads, as a query |
//! | `book` | What was sent, and what came back |

mod book;
mod query;
mod step;
mod transaction;

pub use book::{Book, Entry, Fate, excuse_in};
pub use query::{INDEXES, definition_of};
pub use step::{Name, Step};
pub use transaction::{Channel, Transaction};

/// A script creates it with `namespace bank transactions`.
pub const NAMESPACE: &str = "bank";
