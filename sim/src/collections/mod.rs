//! Requests on maps, sets and counters as whole keys: their elements, their expiry and their end.
//!
//! `typed` uses each key in one way for ever. Here a key is filled, given an expiry, emptied,
//! deleted and written again, perhaps as another type.
//!
//! | File | Job |
//! |---|---|
//! | `request` | What a client can ask, and the operation that a node is sent for it |
//! | `reply` | A node's response, as the checkers read it |
//! | `episode` | How a client draws the requests on one key |

mod episode;
mod reply;
mod request;

pub use episode::{CollectionWorkload, Episode, FLUSHED_NAMESPACE, TIMED_NAMESPACE};
pub use reply::{Decided, Reply};
pub use request::{CollectionRequest, ElementOp, Life, Write};
