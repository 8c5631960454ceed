//! The keys whose records have changed on this node, for each namespace that has a feed. `types::feed` reads them.
//!
//! A row is staged in the same batch as its record, whether a client, repair or a transfer brought that. Its offset
//! counts the bytes before it. Each process begins with a row that has no key, so there always is a last one to name.
//!
//! | File | Job |
//! |---|---|
//! | `row` | How a row is stored |
//! | `logs` | Finding the logs at a start, and appending to them |
//! | `read` | Answering a follower |
//! | `trim` | Dropping old rows, and the logs of feeds that have ended |

mod logs;
mod read;
mod row;
mod trim;

pub use logs::ChangeLogs;
