//! The key index: a namespace's keys in one order across its shards, for scans.
//!
//! Records lie shard by shard, so without an index a page costs a seek in every partition. With
//! one, each new key costs a second entry on disk. So a namespace gets its index at its first scan.
//!
//! | File | Job |
//! |---|---|
//! | `build` | Entering the keys that were there first |
//! | `entries` | Keeping it in step with the records, and visiting its entries |

pub(super) mod build;
pub(super) mod entries;
