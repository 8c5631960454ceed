//! Waiting for keys to change.
//!
//! | File | Job |
//! |---|---|
//! | `waiter` | One client that waits |
//! | `waiters` | What all of a node's waiters share |

pub(super) mod waiter;
pub(super) mod waiters;
