//! Memory namespaces. Their conditional writes are in `conditional::cache`.
//!
//! | File | Job |
//! |---|---|
//! | `value` | Gets, puts and deletes |
//! | `listing` | Listing and counting keys |
//! | `write` | What the plain and the conditional requests share |

pub(super) mod listing;
pub(super) mod value;
pub(super) mod write;
