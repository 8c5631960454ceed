//! The keys whose records have changed on this node, for each namespace that has a feed. `types::feed` reads them.
//!
//! A row reaches the disk no later than its record, whether a client, repair or a transfer brought that. Its offset
//! counts the bytes before it. Each process begins with a row that has no key, so there always is a last one to name.
//!
//! | File | Job |
//! |---|---|
//! | `block` | How rows are stored |
//! | `logs` | Finding the logs at a start, and appending to them |
//! | `read` | Answering a follower |
//! | `trim` | Dropping old rows, and the logs of feeds that have ended |

mod block;
mod logs;
mod read;
mod trim;

pub use logs::ChangeLogs;
