//! The earlier versions of values and fields.
//!
//! | File | Job |
//! |---|---|
//! | `versions` | Keeping and reading them |
//! | `endings` | Deleting them with their value |
//! | `restore` | Bringing them back from a backup |

mod endings;
pub(super) mod restore;
pub(super) mod versions;
