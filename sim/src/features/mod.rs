//! Requests on the features that [`crate::typed`] has no words for. Its enums are public, and so
//! cannot grow.
//!
//! | File | Requests on |
//! |---|---|
//! | `timed` | Locks, lists and sorted sets, which may expire |
//! | `versioned` | Values and fields in a namespace that keeps history |
//! | `tokens` | Access tokens |
//! | `cached` | The items of memory namespaces |

mod cached;
mod timed;
mod tokens;
mod versioned;

use std::fmt::{self, Debug};

use ringkv::Error;
use ringkv::internal::{MAX_LARGE_VALUE, Response};

pub use cached::{CacheAnswer, CacheRequest, CachedItem, ROOMY_NAMESPACE, TIGHT_NAMESPACE};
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
    /// Puts, gets and deletes of large values.
    Large,
    /// All else that can happen to an upload.
    Uploads,
    /// Conditional requests in memory namespaces.
    Cached,
}

/// A request whose answer a checker of its own judges.
pub trait FeatureRequest: Clone + Debug {
    type Answer: Clone + Debug;

    fn is_write(&self) -> bool;

    /// Reads the node's response. Some errors are answers too, such as "not found".
    fn interpret(&self, response: Result<Response, Error>) -> Result<Self::Answer, Error>;
}

impl Feature {
    pub const ALL: [Self; 9] = [
        Self::Mutexes,
        Self::Queues,
        Self::Rankings,
        Self::Versions,
        Self::Unsynced,
        Self::Tokens,
        Self::Large,
        Self::Uploads,
        Self::Cached,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|feature| feature.to_string() == name)
    }

    /// The lines that create the namespaces of the feature's clients, if they have any.
    pub fn namespace_lines(self) -> Option<String> {
        match self {
            Self::Versions => Some(format!("namespace {self} history={KEPT_VERSIONS}")),
            Self::Unsynced => Some(format!("namespace {self} sync=false")),
            Self::Large => Some(format!("namespace {self} max_value={MAX_LARGE_VALUE}")),
            Self::Uploads => Some(format!(
                "namespace {self} max_value={MAX_LARGE_VALUE} history=2"
            )),
            Self::Cached => Some(format!(
                "namespace {ROOMY_NAMESPACE} storage=memory max_bytes=100000000\n\
                 namespace {TIGHT_NAMESPACE} storage=memory max_bytes=4096"
            )),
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
