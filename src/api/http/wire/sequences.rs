//! The JSON of lists and sorted sets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::encoding::encode_bytes;
use crate::Error;
use crate::api::http::error::bad_request;
use crate::protocol::{Decision, Piece};

/// One of `push`, `pop` and `trim`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListChange {
    pub push: Vec<String>,
    pub push_base64: Vec<String>,
    /// How many.
    pub pop: Option<u64>,
    /// The first and the last index to keep. One below zero counts from the end.
    pub trim: Option<[i64; 2]>,
    /// Which end. By default a list is a queue: pushed at the back, and popped at the front.
    pub front: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pop {
    /// How many.
    pub pop: u64,
    #[serde(default)]
    pub highest: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScoreChange {
    Score(Score),
    By(Score),
}

/// A number, or `"inf"` or `"-inf"`, which JSON has no number for.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a score is a number, or \"inf\" or \"-inf\"")]
pub enum Score {
    Number(f64),
    Text(String),
}

#[derive(Serialize, JsonSchema)]
pub struct Pieces {
    pub items: Vec<JsonPiece>,
    /// How many the collection has now, or for a range of scores how many lie in it.
    pub length: i64,
}

#[skip_serializing_none]
#[derive(Default, Serialize, JsonSchema)]
pub struct JsonPiece {
    pub value: Option<String>,
    pub value_base64: Option<String>,
    pub member: Option<String>,
    pub member_base64: Option<String>,
    pub score: Option<Score>,
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct Ranked {
    pub score: Score,
    pub rank: Option<i64>,
}

impl Score {
    pub fn parse(text: &str) -> Result<f64, Error> {
        text.trim()
            .parse()
            .ok()
            .filter(|score: &f64| !score.is_nan())
            .ok_or_else(|| bad_request("a score is a number, inf or -inf"))
    }

    pub fn number(&self) -> Result<f64, Error> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Text(text) => Self::parse(text),
        }
    }
}

impl From<f64> for Score {
    fn from(number: f64) -> Self {
        if number.is_finite() {
            Self::Number(number)
        } else {
            Self::Text(number.to_string())
        }
    }
}

impl Pieces {
    pub fn of(decision: &Decision) -> Self {
        let item = |Piece { bytes, score }: &Piece| match (encode_bytes(bytes), *score) {
            ((value, value_base64), None) => JsonPiece {
                value,
                value_base64,
                ..JsonPiece::default()
            },
            ((member, member_base64), Some(score)) => JsonPiece {
                member,
                member_base64,
                score: Some(score.into()),
                ..JsonPiece::default()
            },
        };
        Self {
            items: decision.pieces.iter().map(item).collect(),
            length: decision.number.unwrap_or(0),
        }
    }
}
