//! Idempotency keys, by which a client may send a write again.
//!
//! | File | Job |
//! |---|---|
//! | `answer` | What is kept under a key, in either kind of namespace |
//! | `write` | A write that has one, in an ordinary namespace |

pub(super) mod answer;
pub(super) mod write;
