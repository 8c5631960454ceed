//! Settings that users may write as text, as a number or as null.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(untagged, expecting = "a setting is text, a number or null")]
pub(super) enum Scalar {
    Number(f64),
    Text(String),
}

impl Scalar {
    /// Parses the text, or the digits of the number.
    pub(super) fn parse<T: FromStr<Err: Display>, E: serde::de::Error>(self) -> Result<T, E> {
        let text = match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text,
        };
        text.parse().map_err(E::custom)
    }
}

/// Reads a setting through its `FromStr`. Null is read as the text `none`.
pub(super) fn read<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer)?
        .unwrap_or(Scalar::Text("none".into()))
        .parse()
}

/// Reads an optional field in which null has a meaning. Serde alone would take `"ttl": null`, which
/// removes an expiry, for a field that was left out, which keeps it.
pub fn read_some<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    read(deserializer).map(Some)
}
