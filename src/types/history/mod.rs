//! The earlier versions of values and fields.
//!
//! | File | Job |
//! |---|---|
//! | `versions` | Keeping and reading them |
//! | `restore` | Bringing them back from a backup |

pub(super) mod restore;
pub(super) mod versions;
