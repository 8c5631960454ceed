//! The answers to requests.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Check, ClusterStatus, Decision, Entry, FeedPage, IndexStatus, Insight, KeyState, Library,
    Limits, Location, NamespaceSettings, NewToken, Page, Plan, Read, Rotated, StoredToken, Summary,
    Token, Topology, Totals, Written,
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
            _ => 0,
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
