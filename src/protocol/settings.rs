//! The settings of a namespace, as users write them.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Quorum, WallTime};
use crate::{Code, Error};

const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The settings of a namespace. Whatever is left out keeps its value, or in a new one has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NamespaceSettings {
    /// Replicas of each key. It never changes.
    pub n: Option<u8>,
    #[serde(
        serialize_with = "write_quorum",
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub r: Option<Quorum>,
    #[serde(
        serialize_with = "write_quorum",
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub w: Option<Quorum>,
    pub sloppy: Option<bool>,
    /// With `false`, a write is acknowledged before it is on disk, and a power cut can lose it.
    pub sync: Option<bool>,
    pub conflicts: Option<Conflicts>,
    /// For writes that give none.
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl: Option<Ttl>,
    #[serde(
        deserialize_with = "read_some",
        skip_serializing_if = "Option::is_none"
    )]
    pub history: Option<History>,
    /// It never changes.
    pub storage: Option<Storage>,
    /// What a memory namespace may hold on each node.
    #[serde(deserialize_with = "read_size")]
    pub max_bytes: Option<u64>,
}

/// What becomes of concurrent writes to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Conflicts {
    /// All are kept, for a reader to merge.
    Siblings,
    /// The latest wins, and the others are lost.
    Latest,
}

/// Where a namespace keeps its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Storage {
    Disk,
    /// A cache, in which a read may miss at any time.
    Memory,
}

/// How long something lives. As text it is `none`, a time such as `30m`, a number of seconds, or a moment
/// such as `2030-01-31T12:00:00Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ttl {
    Forever,
    For(Duration),
    Until(SystemTime),
}

/// Which earlier versions a namespace keeps. As text it is `none`, a count, or a time such as `10d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum History {
    Off,
    /// So many, the current one included.
    Last(u32),
    Within(Duration),
}

impl Ttl {
    pub(crate) fn end(self, now: WallTime) -> Option<WallTime> {
        match self {
            Self::Forever => None,
            Self::For(time) => Some(now.plus(time)),
            Self::Until(moment) => Some(moment.into()),
        }
    }

    pub(crate) fn check(self) -> Result<Self, Error> {
        if !matches!(self, Self::For(time) if !(Duration::from_millis(1)..=LONGEST).contains(&time))
        {
            return Ok(self);
        }
        Err(Error::new(
            Code::BadRequest,
            format!("a time to live must be from 1 ms to 100 years, not {self}"),
        ))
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
        if let Ok(moment) = text.parse::<Timestamp>() {
            return Ok(Self::Until(moment.into()));
        }
        let seconds = text
            .parse()
            .ok()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        match (
            text,
            seconds.or_else(|| humantime::parse_duration(text).ok()),
        ) {
            ("none", _) => Ok(Self::Forever),
            (_, Some(time)) => Self::For(time).check(),
            _ => Err(Error::new(
                Code::BadRequest,
                format!("{text:?} is not a time such as 30m, or seconds, or none"),
            )),
        }
    }
}

impl FromStr for History {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match (text, text.parse(), humantime::parse_duration(text)) {
            ("none", ..) => Ok(Self::Off),
            (_, Ok(count), _) => Ok(Self::Last(count)),
            (.., Ok(time)) => Ok(Self::Within(time)),
            _ => Err(Error::new(
                Code::BadRequest,
                format!("{text:?} is not a count, a time such as 10d, or none"),
            )),
        }
    }
}

impl Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Forever => f.write_str("none"),
            Self::For(time) => spell(time, f),
            Self::Until(moment) => Timestamp::try_from(moment).unwrap_or(Timestamp::MAX).fmt(f),
        }
    }
}

impl Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Off => f.write_str("none"),
            Self::Last(count) => count.fmt(f),
            Self::Within(time) => spell(time, f),
        }
    }
}

/// In the largest unit that fits, since a month of humantime's has 30.44 days.
fn spell(time: Duration, f: &mut fmt::Formatter) -> fmt::Result {
    let units = [
        ("d", 86_400_000),
        ("h", 3_600_000),
        ("m", 60_000),
        ("s", 1000),
    ];
    let millis = time.as_millis();
    let (unit, size) = units
        .into_iter()
        .find(|(_, size)| millis.is_multiple_of(*size))
        .unwrap_or(("ms", 1));
    write!(f, "{}{unit}", millis / size)
}

impl Serialize for Ttl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (*self != Self::Forever)
            .then(|| self.to_string())
            .serialize(serializer)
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

impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer)
    }
}

impl<'de> Deserialize<'de> for History {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer)
    }
}

macro_rules! scalar_schema {
    ($($name:ty: $examples:tt,)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number", "null"], "examples": $examples })
            }
        }
    )*};
}

scalar_schema! {
    Quorum: ["one", "quorum", "all", 2],
    Ttl: ["30m", 1800, null],
    History: [3, "10d", null],
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a setting is text, a number or null")]
enum Scalar {
    Number(f64),
    Text(String),
}

impl Scalar {
    fn parse<T: FromStr<Err: Display>, E: serde::de::Error>(self) -> Result<T, E> {
        match self {
            Self::Number(number) => number.to_string().parse(),
            Self::Text(text) => text.parse(),
        }
        .map_err(E::custom)
    }
}

/// Reads a number as its digits, and null as `none`.
fn read<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer)?
        .unwrap_or(Scalar::Text("none".into()))
        .parse()
}

/// For a member whose null must not pass for its absence.
pub fn read_some<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    read(deserializer).map(Some)
}

fn read_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let size = Option::<Scalar>::deserialize(deserializer)?
        .map(Scalar::parse::<bytesize::ByteSize, D::Error>);
    Ok(size
        .transpose()
        .map_err(|error| D::Error::custom(format!("max_bytes: {error}")))?
        .map(|size| size.0))
}

fn write_quorum<S: Serializer>(quorum: &Option<Quorum>, serializer: S) -> Result<S::Ok, S::Error> {
    match quorum {
        Some(Quorum::Count(count)) => serializer.serialize_u8(*count),
        quorum => quorum
            .map(|quorum| quorum.to_string())
            .serialize(serializer),
    }
}
