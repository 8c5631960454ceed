//! The commands on streams. Each runs as a block on its one key, and so is atomic in both kinds of namespace.
//!
//! | File | Job |
//! |---|---|
//! | `id` | The IDs of entries, and ranges of them |
//! | `stream` | A stream's pairs: its entries and its summary |
//! | `group` | The pairs of a consumer group, its consumers and its pending entries |
//! | `image` | The pairs of a whole stream that comes from elsewhere |
//! | `entries` | Adding, deleting, trimming and listing entries |
//! | `read` | `XREAD` and `XREADGROUP` |
//! | `groups`, `pending`, `info` | `XGROUP`; acknowledging, listing and claiming pending entries; `XINFO` |

pub mod entries;
mod group;
pub mod groups;
mod id;
mod image;
pub mod info;
pub mod pending;
pub mod read;
mod stream;

pub use group::{Consumer, Pending, Progress};
pub use id::Id;
pub use image::Image;
pub use read::StreamRead;
pub use stream::Summary;
