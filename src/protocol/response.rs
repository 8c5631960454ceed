//! The answers to requests.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Check, ClusterStatus, Decision, Entry, FeedPage, IndexStatus, Insight, KeyState, Library,
    Limits, Location, NamespaceSettings, NewToken, Page, Plan, Read, Rotated, StoredToken, Summary,
    Token, Topology, Totals, UploadTerms, Value, Written,
};
use crate::{Code, Error};

/// Defines [`Response`], and a `TryFrom<Response>` for the type inside each variant. With that, a
/// caller names the type that it expects, and never matches on the response.
macro_rules! responses {
    ($($variant:ident($answer:ty),)*) => {
        /// The answer to a request that succeeded.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Response {
            $($variant($answer),)*
        }

        $(impl TryFrom<Response> for $answer {
            type Error = Error;

            fn try_from(response: Response) -> Result<Self, Error> {
                let Response::$variant(answer) = response else {
                    return Err(wrong_kind());
                };
                Ok(answer)
            }
        })*
    };
}

responses! {
    Read(Read),
    Written(Written),
    Page(Page),
    Count(i64),
    Decision(Decision),
    Summary(Summary),
    Batch(Vec<Outcome>),
    Namespaces(BTreeMap<String, NamespaceSettings>),
    Namespace(NamespaceSettings),
    Location(Location),
    Status(ClusterStatus),
    Topology(Topology),
    Plan(Plan),
    Check(Check),
    Tokens(Vec<Token>),
    NewToken(NewToken),
    Metrics(String),
    Insight(Insight),
    KeyState(KeyState),
    Transacted(Transacted),
    Feed(FeedPage),
    Libraries(BTreeMap<String, Library>),
    StoredTokens(Vec<StoredToken>),
    Rotated(Rotated),
    Limits(Limits),
    Indexes(BTreeMap<String, IndexStatus>),
    Totals(Vec<Totals>),
    Upload(UploadTerms),
    Chunk(Bytes),
}

impl Response {
    /// About how many bytes of names and values it returns, if it is the answer on one key.
    pub fn data_bytes(&self) -> usize {
        let of_entries = |entries: &[Entry]| entries.iter().map(|it| it.value.bytes.len()).sum();
        match self {
            Self::Read(read) => of_entries(&read.entries),
            Self::Page(page) => {
                let items = page.items.iter();
                items
                    .map(|it| it.name.len() + of_entries(&it.entries))
                    .sum()
            }
            Self::Decision(decision) => {
                let pieces: usize = decision.pieces.iter().map(|it| it.bytes.len()).sum();
                pieces + of_entries(&decision.entries)
            }
            Self::Chunk(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// The values that have a manifest in place of their bytes.
    pub fn large_values_mut(&mut self) -> Vec<&mut Value> {
        fn among(entries: &mut [Entry]) -> impl Iterator<Item = &mut Value> {
            let values = entries.iter_mut().map(|entry| &mut entry.value);
            values.filter(|value| value.is_large())
        }
        match self {
            Self::Read(Read { entries, .. }) | Self::Decision(Decision { entries, .. }) => {
                among(entries).collect()
            }
            Self::Page(page) => page
                .items
                .iter_mut()
                .flat_map(|it| among(&mut it.entries))
                .collect(),
            Self::Feed(page) => page
                .items
                .iter_mut()
                .flat_map(|it| among(&mut it.entries))
                .collect(),
            Self::Batch(outcomes) => outcomes
                .iter_mut()
                .flat_map(|outcome| match outcome {
                    Outcome::Ok(response) => response.large_values_mut(),
                    Outcome::Error(_) => Vec::new(),
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// The answer to a [`Transaction`](super::Transaction).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Transacted {
    /// That of the transaction if it has changed anything, and otherwise that of the last one which has.
    pub revision: u64,
    /// One for each operation before the failed one, if any. Only a read of what is absent has an error.
    pub results: Vec<Outcome>,
    /// What the block has returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<Bytes>,
    /// With this, nothing has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

/// Why a transaction was not applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// The guard with this index does not hold.
    Guard(usize),
    /// The operation with this index has failed.
    Operation(usize, Error),
}

/// A `Result`, as it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome<T = Response> {
    Ok(T),
    Error(Error),
}

impl<T> From<Result<T, Error>> for Outcome<T> {
    fn from(result: Result<T, Error>) -> Self {
        result.map_or_else(Self::Error, Self::Ok)
    }
}

impl<T> Outcome<T> {
    pub fn into_result(self) -> Result<T, Error> {
        match self {
            Self::Ok(answer) => Ok(answer),
            Self::Error(error) => Err(error),
        }
    }
}

/// The node did something with the request, so a write may have been applied.
fn wrong_kind() -> Error {
    Error::new(
        Code::Internal,
        "the node answered with the wrong kind of response",
    )
    .maybe_applied()
}
