//! This node's part of the memory namespaces.
//!
//! | File | Job |
//! |---|---|
//! | `namespaces` | The cache of each, and answering peers |
//! | `items` | One cache, with its evictions and promises |

pub(super) mod items;
pub(super) mod namespaces;
