//! What an index covers, and how far it is built.

use serde::{Deserialize, Serialize};

/// Which part of each document an index holds. A document is a JSON value or a map.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct IndexDefinition {
    /// A JSON path such as `$.price` or `$.items[*].sku`. In a map, its first name is that of a field.
    pub path: String,
    /// What is expected there.
    #[serde(rename = "type")]
    pub holds: IndexType,
    /// It covers only the keys that begin with this.
    #[serde(default)]
    pub prefix: String,
}

/// How an index reads and compares what it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema, clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IndexType {
    /// Whole strings, in byte order.
    String,
    /// Numbers, and strings that spell one. They compare exactly.
    Number,
    /// The words of strings, whatever their case and accents.
    Text,
}

/// An index, and what its replicas say of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IndexStatus {
    /// What it covers.
    pub definition: IndexDefinition,
    /// Whether every node that is up has built it, and those are a read quorum of each key's replicas.
    pub ready: bool,
    /// The share of the build that those nodes have done, from 0 to 1.
    pub progress: f64,
    /// How many of its keys are not JSON, or have another type at the path. `None` if they were not counted.
    pub unindexed: Option<u64>,
    /// Whether there were too many of those to count them all.
    pub more_unindexed: bool,
}

impl IndexDefinition {
    /// An index of all keys.
    pub fn new(path: impl Into<String>, holds: IndexType) -> Self {
        Self {
            path: path.into(),
            holds,
            prefix: String::new(),
        }
    }

    /// Limits it to the keys that begin with this.
    #[must_use]
    pub fn with_prefix(self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        Self { prefix, ..self }
    }
}

impl IndexType {
    /// As the APIs spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Number => "number",
            Self::Text => "text",
        }
    }
}
