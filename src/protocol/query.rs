//! A search of a namespace's documents by its indexes, and the totals of an aggregate.

use std::fmt::{self, Display};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Limits, Options};

/// Asks for a page of the documents that pass all filters, or with `aggregate` for their totals.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueryRequest {
    pub namespace: String,
    /// Each with the name of its index.
    pub filters: Vec<(String, Filter)>,
    /// Only keys that begin with this.
    pub prefix: Bytes,
    /// Those of the caller's token, which has narrowed `prefix`. With families, only maps are found, and only by those fields.
    pub limits: Option<Limits>,
    pub order_by: Option<String>,
    pub reverse: bool,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
    /// Whether the items bring their plain values.
    pub values: bool,
    pub aggregate: Option<Aggregate>,
    pub options: Options,
}

/// What one of a document's values in an index must satisfy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    #[serde(rename = "in")]
    pub one_of: Option<Vec<IndexValue>>,
    pub gt: Option<IndexValue>,
    pub gte: Option<IndexValue>,
    pub lt: Option<IndexValue>,
    pub lte: Option<IndexValue>,
    pub prefix: Option<String>,
    #[serde(rename = "match")]
    pub words: Option<String>,
}

/// A string or number, as a query compares or returns it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IndexValue {
    /// An index of numbers takes one too, if it spells a number.
    String(String),
    /// In decimal, so that no digit is lost.
    Number(String),
}

/// Which totals to work out, besides the count. Each names an index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Aggregate {
    /// The sum of an index of numbers.
    pub sum: Option<String>,
    /// The average of an index of numbers.
    pub avg: Option<String>,
    /// The lowest number or string.
    pub min: Option<String>,
    /// The highest number or string.
    pub max: Option<String>,
    /// Gives totals for each number or string of this index.
    pub group_by: Option<String>,
}

/// The totals of all documents that match, or of one group. What was not asked for is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// The group's value. `None` also for the documents that have none.
    pub group: Option<IndexValue>,
    /// How many keys there are.
    pub count: u64,
    /// It is exact.
    pub sum: Option<IndexValue>,
    /// It is rounded to 34 digits. This and the next two are `None` if no document has a value.
    pub avg: Option<IndexValue>,
    /// The lowest value.
    pub min: Option<IndexValue>,
    /// The highest value.
    pub max: Option<IndexValue>,
}

impl QueryRequest {
    /// By name, since a client's JSON object has no order.
    pub fn sorted_filters(&self) -> Vec<&(String, Filter)> {
        let mut filters = Vec::from_iter(&self.filters);
        filters.sort_by_key(|(name, _)| name);
        filters
    }
}

impl Filter {
    pub fn equals(value: impl Into<IndexValue>) -> Self {
        Self {
            one_of: Some(vec![value.into()]),
            ..Self::default()
        }
    }
}

impl IndexValue {
    /// The string, or the number's digits.
    pub fn as_str(&self) -> &str {
        let (Self::String(text) | Self::Number(text)) = self;
        text
    }
}

impl Display for IndexValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

macro_rules! index_value_from {
    ($variant:ident: $($type:ty),*) => {$(
        impl From<$type> for IndexValue {
            fn from(value: $type) -> Self {
                Self::$variant(value.to_string())
            }
        }
    )*};
}

index_value_from!(String: &str, String);
index_value_from!(Number: i32, u32, i64, u64, f64);
