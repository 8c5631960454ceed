//! Times to live.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::scalar;
use super::time::{WallTime, format_duration};
use crate::{Code, Error};

const ALLOWED: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(100 * 365 * 24 * 3600);

/// How long something lives. As text it is `none`, a time such as `30m`, a number of seconds, or a
/// moment such as `2030-01-31T12:00:00Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ttl {
    /// It never expires.
    Forever,
    /// It expires this long after the request: from 1 ms to 100 years.
    For(Duration),
    /// It expires at this moment, by the cluster's time.
    Until(SystemTime),
}

impl Ttl {
    /// What gives something this expiry, or none.
    pub(crate) fn ending_at(expires: Option<SystemTime>) -> Self {
        expires.map_or(Self::Forever, Self::Until)
    }

    /// When something that is written at `now` expires, if it does.
    pub(crate) fn end(self, now: WallTime) -> Option<WallTime> {
        match self {
            Self::Forever => None,
            Self::For(time) => Some(now.plus(time)),
            Self::Until(moment) => Some(moment.into()),
        }
    }

    /// Refuses a duration that is too short or too long.
    pub(crate) fn check(self) -> Result<Self, Error> {
        match self {
            Self::For(time) if !ALLOWED.contains(&time) => Err(Error::new(
                Code::BadRequest,
                format!("a time to live must be from 1 ms to 100 years, not {self}"),
            )),
            _ => Ok(self),
        }
    }
}

impl From<Duration> for Ttl {
    fn from(time: Duration) -> Self {
        Self::For(time)
    }
}

impl FromStr for Ttl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text == "none" {
            return Ok(Self::Forever);
        }
        if let Ok(moment) = text.parse::<Timestamp>() {
            return Ok(Self::Until(moment.into()));
        }

        let seconds = text
            .parse()
            .ok()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        match seconds.or_else(|| humantime::parse_duration(text).ok()) {
            Some(time) => Self::For(time).check(),
            None => Err(Error::new(
                Code::BadRequest,
                format!("{text:?} is not a time such as 30m, or seconds, or none"),
            )),
        }
    }
}

impl Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Forever => f.write_str("none"),
            Self::For(time) => format_duration(time, f),
            Self::Until(moment) => Timestamp::try_from(moment).unwrap_or(Timestamp::MAX).fmt(f),
        }
    }
}

impl Serialize for Ttl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (*self != Self::Forever)
            .then(|| self.to_string())
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar::read(deserializer)
    }
}
