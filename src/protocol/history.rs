//! The setting for how many earlier versions a namespace keeps.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::scalar;
use super::time::format_duration;
use crate::{Code, Error};

/// Which earlier versions a namespace keeps. As text it is `none`, a count, or a time such as
/// `10d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum History {
    /// No earlier version is kept.
    Off,
    /// This many versions are kept, the current one included.
    Last(u32),
    /// Versions are kept for this long.
    Within(Duration),
}

impl FromStr for History {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text == "none" {
            Ok(Self::Off)
        } else if let Ok(count) = text.parse() {
            Ok(Self::Last(count))
        } else if let Ok(time) = humantime::parse_duration(text) {
            Ok(Self::Within(time))
        } else {
            Err(Error::new(
                Code::BadRequest,
                format!("{text:?} is not a count, a time such as 10d, or none"),
            ))
        }
    }
}

impl Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Off => f.write_str("none"),
            Self::Last(count) => count.fmt(f),
            Self::Within(time) => format_duration(time, f),
        }
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off => serializer.serialize_none(),
            Self::Last(count) => serializer.serialize_u32(*count),
            Self::Within(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for History {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar::read(deserializer)
    }
}
