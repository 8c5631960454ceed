//! Requests on the features that [`crate::typed`] has no words for. Its enums are public, and so
//! cannot grow.
//!
//! | File | Requests on |
//! |---|---|
//! | `timed` | Locks, lists and sorted sets, which may expire |
//! | `versioned` | Values and fields in a namespace that keeps history |
//! | `tokens` | Access tokens |

mod timed;
mod tokens;
mod versioned;

use std::fmt::{self, Debug};

use ringkv::Error;
use ringkv::internal::Response;

pub use timed::{End, Item, ListOp, LockOp, Query, SortedOp, TimedAnswer, TimedRequest, Way};
pub use tokens::{GUARDED, StoredTokens, Target, TokenAnswer, TokenRequest};
pub use versioned::{END_OF_TIME, KEPT_VERSIONS, Path, RESTORED_AT, Version, VersionedRequest};

/// A kind of client that a `clients` line can name beside the [`crate::workload::Workload`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Locks that expire.
    Mutexes,
    /// Lists that expire or are deleted whole.
    Queues,
    /// Sorted sets that expire or are deleted whole.
    Rankings,
    /// Values and fields with a history.
    Versions,
    /// Values and fields that are acknowledged before they are on disk.
    Unsynced,
    /// Requests with the tokens that the script has created.
    Tokens,
}

/// A request whose answer a checker of its own judges.
pub trait FeatureRequest: Clone + Debug {
    type Answer: Clone + Debug;

    fn is_write(&self) -> bool;

    /// Reads the node's response. Some errors are answers too, such as "not found".
    fn interpret(&self, response: Result<Response, Error>) -> Result<Self::Answer, Error>;
}

impl Feature {
    pub const ALL: [Self; 6] = [
        Self::Mutexes,
        Self::Queues,
        Self::Rankings,
        Self::Versions,
        Self::Unsynced,
        Self::Tokens,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|feature| feature.to_string() == name)
    }

    /// The line that creates the namespace of the feature's clients, if they have one.
    pub fn namespace_line(self) -> Option<String> {
        match self {
            Self::Versions => Some(format!("namespace {self} history={KEPT_VERSIONS}")),
            Self::Unsynced => Some(format!("namespace {self} sync=false")),
            _ => None,
        }
    }
}

/// The feature's name in a scenario, which its keys also begin with.
impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
