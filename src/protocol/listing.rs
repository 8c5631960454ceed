//! Listings of keys, fields, members or versions, one page at a time.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Context, Entry, Type};

/// Which keys, fields or members to list. An empty bound is no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Selection {
    /// Only names that begin with this.
    pub prefix: Bytes,
    /// The lower bound, which is included.
    pub start: Bytes,
    /// The upper bound, which is left out. `reverse` does not swap the bounds.
    pub end: Bytes,
    /// Lists from the highest name to the lowest.
    pub reverse: bool,
    /// The most items in a page: 1,000 by default, and up to 10,000.
    pub limit: Option<usize>,
    /// The [`Page::cursor`] of the previous page, to go on from there.
    pub cursor: Option<String>,
    /// Whether a scan of keys brings their plain values.
    pub values: bool,
    /// Whether elements show their own expiry, even if their collection's comes first. A copy needs that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) own_expiries: bool,
}

/// Part of a listing. It may be short or empty and still not the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// The items of this page, in the order of the listing.
    pub items: Vec<Item>,
    /// Leads to the next page, through any node. The last has none.
    pub cursor: Option<String>,
}

/// A key, field or member in a [`Page`], or one version in a history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// The key, field or member. It is empty in a history.
    pub name: Bytes,
    /// The type of what is stored under the name.
    #[serde(rename = "type")]
    pub holds: Type,
    /// The versions of a value or field, if they were asked for.
    pub entries: Vec<Entry>,
    /// The causal context of `entries`, for a write that replaces them.
    pub context: Option<Context>,
}

impl Selection {
    /// All names that begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self {
            prefix: Bytes::copy_from_slice(prefix.as_ref()),
            ..Self::default()
        }
    }

    /// The names from `start` up to but not including `end`.
    pub fn range(start: impl AsRef<[u8]>, end: impl AsRef<[u8]>) -> Self {
        Self {
            start: Bytes::copy_from_slice(start.as_ref()),
            end: Bytes::copy_from_slice(end.as_ref()),
            ..Self::default()
        }
    }
}

impl Item {
    pub(crate) fn new(name: Bytes, holds: Type) -> Self {
        Self {
            name,
            holds,
            entries: Vec::new(),
            context: None,
        }
    }
}
