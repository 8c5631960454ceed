//! This node's votes on conditional writes.
//!
//! | File | Job |
//! |---|---|
//! | `acceptor` | Promising and accepting |
//! | `ballot_ceiling` | Promises that need no sync |
//! | `lineage_log` | What the proposals that were lately accepted were made from |

pub(super) mod acceptor;
pub(super) mod ballot_ceiling;
pub(super) mod lineage_log;
