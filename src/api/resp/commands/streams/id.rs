//! The ID of a stream's entry, and how clients write one.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::api::resp::wire::{Fault, Outcome, Reply};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub millis: u64,
    pub sequence: u64,
}

impl Id {
    pub const MIN: Self = Self::of_number(0);
    pub const MAX: Self = Self::of_number(u128::MAX);

    /// An ID that is given as a time alone has the sequence number 0.
    pub fn parse(word: &[u8]) -> Outcome<Self> {
        Self::parse_with(word, 0)
    }

    /// As [`Self::parse`], and `-` and `+` are the lowest and the highest.
    pub fn parse_or_extreme(word: &[u8], missing_sequence: u64) -> Outcome<Self> {
        match word {
            b"-" => Ok(Self::MIN),
            b"+" => Ok(Self::MAX),
            _ => Self::parse_with(word, missing_sequence),
        }
    }

    /// The first ID of a range. After `(`, the one that is given is left out.
    pub fn parse_start(word: &[u8]) -> Outcome<Self> {
        match word {
            [b'(', rest @ ..] if !rest.is_empty() => {
                let next = Self::parse(rest)?.next();
                next.ok_or_else(|| Fault::new("invalid start ID for the interval"))
            }
            _ => Self::parse_or_extreme(word, 0),
        }
    }

    /// The last ID of a range.
    pub fn parse_end(word: &[u8]) -> Outcome<Self> {
        match word {
            [b'(', rest @ ..] if !rest.is_empty() => {
                let previous = Self::parse_with(rest, u64::MAX)?.number().checked_sub(1);
                previous
                    .map(Self::of_number)
                    .ok_or_else(|| Fault::new("invalid end ID for the interval"))
            }
            _ => Self::parse_or_extreme(word, u64::MAX),
        }
    }

    pub fn next(self) -> Option<Self> {
        self.number().checked_add(1).map(Self::of_number)
    }

    /// The key that is `prefix` and then this ID. Such keys sort as their IDs do.
    pub fn under(self, prefix: &[u8]) -> Bytes {
        [prefix, &self.number().to_be_bytes()].concat().into()
    }

    /// The ID with which a key ends.
    pub fn ending(key: &[u8]) -> Self {
        Self::of_number(key.last_chunk().map_or(0, |it| u128::from_be_bytes(*it)))
    }

    fn parse_with(word: &[u8], missing_sequence: u64) -> Outcome<Self> {
        let parse = || {
            let text = str::from_utf8(word).ok()?;
            let (millis, sequence) = match text.split_once('-') {
                Some((millis, sequence)) => (millis, sequence.parse().ok()?),
                None => (text, missing_sequence),
            };
            let millis = millis.parse().ok()?;
            Some(Self { millis, sequence })
        };
        parse().ok_or_else(|| Fault::new("Invalid stream ID specified as stream command argument"))
    }

    fn number(self) -> u128 {
        u128::from(self.millis) << 64 | u128::from(self.sequence)
    }

    const fn of_number(number: u128) -> Self {
        Self {
            millis: (number >> 64) as u64,
            sequence: number as u64,
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.millis, self.sequence)
    }
}

impl From<Id> for Reply {
    fn from(id: Id) -> Self {
        id.to_string().into()
    }
}
