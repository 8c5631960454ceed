//! What a client can ask of a map, set or counter.

use std::fmt;
use std::time::Duration;

use ringkv::internal::{CasOp, CasRequest, Condition, Element, KeyOp};
use ringkv::{Selection, Ttl, Type, Value};

/// One request, without its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CollectionRequest {
    /// A request on the field or member of this name.
    Element(Type, String, ElementOp),
    /// Adds to a counter. With a time, it also gives the counter that long to live.
    Increment(i64, Option<Duration>),
    /// Puts a plain value.
    PutValue(i64),
    /// Reads all that the key holds as this type.
    Contents(Type),
    /// Deletes the key if it has this type.
    Clear(Type),
    /// Changes the expiry of the key if it has this type, as HTTP's `PATCH` does.
    Lifetime(Type, Life),
    /// Redis's `DEL`.
    Delete,
    /// Redis's `EXPIRE` or `PERSIST`.
    Expire(Life),
    /// Redis's `EXISTS` and `TYPE`, with the key's own expiry.
    Describe,
    /// Redis's `TTL`: the same, with the time when the key will be gone.
    DescribeEnd,
    /// Looks for the key in a scan.
    Scan,
    /// Redis's `HLEN` or `SCARD`.
    Length(Type),
    /// Redis's `FLUSHDB`, which deletes every key of this one's namespace.
    Flush,
}

/// What to do with one field or member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ElementOp {
    Get,
    /// An ordinary write. With a time, it also gives the collection that long to live.
    Put(Write, Option<Duration>),
    Remove,
    /// An ordinary change of the field's expiry.
    Touch(Duration),
    /// `HSET` or `SADD`.
    Assign(i64),
    /// `HDEL` or `SREM`.
    Unassign,
    /// A linearizable read.
    Read,
    /// `HSETNX`.
    Create(i64),
    /// A put with `If-Match: *`.
    Update(Write),
    /// Writes `new` if the field still has the ETag with which `old` was read.
    Swap {
        etag: String,
        old: i64,
        new: i64,
    },
    /// `HINCRBY`.
    Add(i64),
    /// A conditional touch.
    Renew(Duration),
    /// `HEXPIRE`.
    Expire(Duration),
    /// Removes a member so that only one client is told that it was there, as `SPOP` does.
    Claim,
}

/// An element's value, and its own time to live if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    pub value: i64,
    pub ttl: Option<Duration>,
}

/// How long a whole key is to live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    For(Duration),
    Forever,
}

impl CollectionRequest {
    pub fn is_write(&self) -> bool {
        !matches!(
            self,
            Self::Contents(_)
                | Self::Length(_)
                | Self::Describe
                | Self::DescribeEnd
                | Self::Scan
                | Self::Element(_, _, ElementOp::Get | ElementOp::Read)
        )
    }

    /// The type as which the request uses its key, if it names one.
    pub fn of(&self) -> Option<Type> {
        match *self {
            Self::Element(of, ..)
            | Self::Contents(of)
            | Self::Length(of)
            | Self::Clear(of)
            | Self::Lifetime(of, _) => Some(of),
            Self::Increment(..) => Some(Type::Counter),
            Self::PutValue(_) => Some(Type::Value),
            Self::Delete
            | Self::Expire(_)
            | Self::Describe
            | Self::DescribeEnd
            | Self::Scan
            | Self::Flush => None,
        }
    }

    /// The new life that the request gives to the whole key, if any.
    pub fn lifetime(&self) -> Option<Life> {
        match *self {
            Self::Element(_, _, ElementOp::Put(_, time)) | Self::Increment(_, time) => {
                time.map(Life::For)
            }
            Self::Lifetime(_, life) | Self::Expire(life) => Some(life),
            _ => None,
        }
    }

    /// The time to live that the request gives to its element, if any.
    pub fn element_ttl(&self) -> Option<Duration> {
        match self {
            Self::Element(_, _, ElementOp::Put(write, _) | ElementOp::Update(write)) => write.ttl,
            Self::Element(
                _,
                _,
                ElementOp::Touch(ttl) | ElementOp::Renew(ttl) | ElementOp::Expire(ttl),
            ) => Some(*ttl),
            _ => None,
        }
    }

    /// The `ttl` among the request's options.
    pub fn ttl_option(&self) -> Option<Ttl> {
        match self {
            Self::Element(_, _, ElementOp::Put(write, _) | ElementOp::Update(write)) => write.ttl,
            Self::Increment(_, time) => *time,
            _ => None,
        }
        .map(Ttl::For)
    }

    /// The operation, and the field that the request must name. A scan or a flush is none on a key.
    pub fn key_op(&self) -> Option<(KeyOp, Option<&str>)> {
        let op = match *self {
            Self::Element(of, ref name, ref op) => return Some(op.key_op(of, name)),
            Self::Increment(by, _) => KeyOp::Add { by },
            Self::PutValue(value) => KeyOp::Put {
                value: text(value),
                context: None,
            },
            Self::Contents(Type::Value) => KeyOp::Get,
            Self::Contents(Type::Counter) => KeyOp::Count,
            Self::Contents(of) => KeyOp::List {
                of,
                selection: Selection::default(),
            },
            Self::Clear(of) => KeyOp::Clear { of },
            Self::Lifetime(of, life) => KeyOp::Change {
                of,
                elements: Vec::new(),
                lifetime: Some(life.into()),
            },
            Self::Delete => KeyOp::Replace { value: None },
            Self::Expire(life) => KeyOp::Expire { ttl: life.into() },
            Self::Describe => KeyOp::Describe,
            Self::DescribeEnd => KeyOp::DescribeEnd,
            Self::Length(of) => KeyOp::Length { of },
            Self::Scan | Self::Flush => return None,
        };
        Some((op, None))
    }
}

impl ElementOp {
    fn key_op<'a>(&self, of: Type, name: &'a str) -> (KeyOp, Option<&'a str>) {
        let member = name.to_owned().into();
        let elements = |value: Option<i64>| {
            vec![Element {
                name: name.to_owned().into(),
                value: value.map(text),
                context: None,
            }]
        };
        let change = |value, lifetime: Option<Duration>| KeyOp::Change {
            of,
            elements: elements(value),
            lifetime: lifetime.map(Ttl::For),
        };
        let assign = |value| KeyOp::Assign {
            of,
            elements: elements(value),
        };
        let on_field = |op| (op, Some(name));
        let conditional = |op, condition: Option<Condition>| {
            on_field(KeyOp::from(CasRequest {
                conditions: Vec::from_iter(condition),
                return_previous: true,
                ..CasRequest::lenient(op)
            }))
        };

        match *self {
            Self::Get if of == Type::Set => (KeyOp::Contains { member }, None),
            Self::Claim => (KeyOp::Claim { member }, None),
            Self::Put(write, lifetime) => (change(Some(write.value), lifetime), None),
            Self::Remove => (change(None, None), None),
            Self::Assign(value) => (assign(Some(value)), None),
            Self::Unassign => (assign(None), None),

            Self::Get => on_field(KeyOp::Get),
            Self::Touch(ttl) => on_field(KeyOp::Touch { ttl: Ttl::For(ttl) }),
            Self::Read => conditional(CasOp::Read, None),
            Self::Create(value) => conditional(CasOp::Put(text(value)), Some(Condition::Absent)),
            Self::Update(write) => {
                conditional(CasOp::Put(text(write.value)), Some(Condition::Present))
            }
            Self::Swap { ref etag, new, .. } => {
                conditional(CasOp::Put(text(new)), Some(Condition::etag(etag)))
            }
            Self::Add(by) => conditional(CasOp::Add { by, min: None }, None),
            Self::Expire(ttl) => on_field(KeyOp::Expire { ttl: Ttl::For(ttl) }),
            Self::Renew(ttl) => conditional(
                CasOp::Touch(Type::Value, Ttl::For(ttl)),
                Some(Condition::Present),
            ),
        }
    }

    /// Whether the request is decided by Paxos whatever the element's past.
    pub fn is_conditional(&self) -> bool {
        matches!(
            self,
            Self::Read
                | Self::Create(_)
                | Self::Update(_)
                | Self::Swap { .. }
                | Self::Add(_)
                | Self::Renew(_)
                | Self::Claim
        )
    }
}

impl From<Life> for Ttl {
    fn from(life: Life) -> Self {
        match life {
            Life::For(time) => Self::For(time),
            Life::Forever => Self::Forever,
        }
    }
}

impl fmt::Display for CollectionRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Element(of, name, op) => write!(f, "{of:?} element {name}: {op:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}

fn text(number: i64) -> Value {
    number.to_string().into()
}
