//! Deleting or freeing what has expired.
//!
//! | File | Job |
//! |---|---|
//! | `sweep` | The background task that finds it |
//! | `batch` | The expired records of one shard |
//! | `record` | One of those, and the records that depend on it |

mod batch;
mod record;
pub(super) mod sweep;
