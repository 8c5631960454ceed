//! The JSON of a transaction.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::encoding::decode_bytes;
use super::responses::{JsonEntry, JsonItem};
use super::sequences::{JsonPiece, Score};
use crate::Error;
use crate::api::http::error::bad_request;
use crate::protocol::{
    CasOp, CasRequest, Condition, Context, Edge, Element, Extent, Guard, KeyOp, ListOp, MAX_ITEMS,
    Operation, Rule, Selection, SortedOp, Ttl, Type, Value, read_some,
};

const DEFAULT_LIMIT: u64 = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TransactionBody {
    /// All must hold, or nothing changes.
    #[serde(default, rename = "if")]
    pub conditions: Vec<JsonCondition>,
    pub ops: Vec<JsonOperation>,
}

/// On a key of any type, or on a field. It has either `absent` or `etag`.
#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonCondition {
    pub key: Option<String>,
    pub key_base64: Option<String>,
    pub field: Option<String>,
    pub field_base64: Option<String>,
    /// With `false`, it must exist.
    pub absent: Option<bool>,
    pub etag: Option<String>,
}

/// Each `op` takes only some of the other members.
#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonOperation {
    pub op: TransactionVerb,
    pub key: Option<String>,
    pub key_base64: Option<String>,
    pub field: Option<String>,
    pub field_base64: Option<String>,
    pub member: Option<String>,
    pub member_base64: Option<String>,
    pub value: Option<String>,
    pub value_base64: Option<String>,
    pub content_type: Option<String>,
    pub context: Option<String>,
    pub by: Option<i64>,
    pub min: Option<i64>,
    pub score: Option<Score>,
    /// The front of a list, where a pop takes from and a push does not add by default.
    pub front: Option<bool>,
    /// From the highest name or score down.
    pub reverse: Option<bool>,
    pub offset: Option<i64>,
    /// The most items to read, to pop, or for `list_trim` to keep.
    pub limit: Option<u64>,
    pub cursor: Option<String>,
    #[serde(default, deserialize_with = "read_some")]
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransactionVerb {
    Get,
    Put,
    Delete,
    Add,
    Append,
    Merge,
    Expire,
    MapItems,
    SetAdd,
    SetRemove,
    SetContains,
    SetItems,
    CounterAdd,
    CounterGet,
    ListPush,
    ListPop,
    ListTrim,
    ListItems,
    SortedSetPut,
    SortedSetAdd,
    SortedSetRemove,
    SortedSetGet,
    SortedSetPop,
    SortedSetItems,
}

#[derive(Serialize, JsonSchema)]
pub struct TransactionResults {
    /// It rises with each transaction that changes the namespace.
    pub revision: u64,
    pub results: Vec<OperationResult>,
}

/// Each `op` gives only some of these.
#[skip_serializing_none]
#[derive(Default, Serialize, JsonSchema)]
pub struct OperationResult {
    /// Whether a read has found anything, or what was deleted, renewed, added or removed was there before.
    pub found: Option<bool>,
    #[serde(flatten)]
    pub entry: JsonEntry,
    pub etag: Option<String>,
    pub context: Option<String>,
    /// The sum after an `add`, or a counter's value.
    pub number: Option<i64>,
    /// That of the value, list or sorted set afterwards.
    pub length: Option<i64>,
    pub score: Option<Score>,
    pub rank: Option<i64>,
    pub items: Option<ResultItems>,
    pub cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ResultItems {
    Elements(Vec<JsonItem>),
    Pieces(Vec<JsonPiece>),
}

impl TryFrom<JsonCondition> for Guard {
    type Error = Error;

    fn try_from(json: JsonCondition) -> Result<Self, Error> {
        let condition = match (json.absent, json.etag) {
            (Some(absent), None) => Condition::exists(!absent),
            // The `ETag` header has it in quotes.
            (None, Some(etag)) => Condition::etag(etag.trim_matches('"')),
            _ => return Err(bad_request("give either `absent` or `etag`")),
        };
        Ok(Self::Holds {
            key: needed("key", decode_bytes("key", json.key, json.key_base64)?)?,
            field: decode_bytes("field", json.field, json.field_base64)?,
            condition,
        })
    }
}

/// Each member is taken out as it is used, so that any other can be refused.
impl TryFrom<JsonOperation> for Operation {
    type Error = Error;

    fn try_from(mut json: JsonOperation) -> Result<Self, Error> {
        use TransactionVerb::*;

        let key = decode_bytes("key", json.key.take(), json.key_base64.take())?;
        let mut field = None;
        if matches!(json.op, Get | Put | Delete | Add | Append | Merge | Expire) {
            field = decode_bytes("field", json.field.take(), json.field_base64.take())?;
        }
        let op = json.take_op(field.is_some())?;
        let stores = matches!(
            json.op,
            Put | Add
                | Append
                | Merge
                | SetAdd
                | CounterAdd
                | ListPush
                | SortedSetPut
                | SortedSetAdd
        );
        let ttl = json.ttl.take_if(|_| stores);
        json.check_all_taken()?;
        Ok(Self {
            key: needed("key", key)?,
            field,
            op,
            ttl,
        })
    }
}

impl JsonOperation {
    fn take_op(&mut self, has_field: bool) -> Result<KeyOp, Error> {
        use TransactionVerb::*;

        let cas = |op| KeyOp::from(CasRequest::new(op));
        Ok(match self.op {
            Get => KeyOp::Get,
            Put => KeyOp::Put {
                value: Value::typed(self.take_value()?, self.content_type.take()),
                context: self.context.take().map(Context),
            },
            Delete if has_field => cas(CasOp::Delete(Type::Value)),
            Delete => KeyOp::Replace { value: None },
            Add => cas(CasOp::Add {
                by: needed("by", self.by.take())?,
                min: self.min.take(),
            }),
            Append => cas(CasOp::Append(self.take_value()?)),
            Merge => cas(CasOp::Merge(self.take_value()?)),
            Expire => KeyOp::Expire {
                ttl: needed("ttl", self.ttl.take())?,
            },
            MapItems => self.take_listing(Type::Map)?,
            SetAdd => self.take_set_change(Some(Value::default()))?,
            SetRemove => self.take_set_change(None)?,
            SetContains => KeyOp::Contains {
                member: self.take_member()?,
            },
            SetItems => self.take_listing(Type::Set)?,
            CounterAdd => KeyOp::Add {
                by: needed("by", self.by.take())?,
            },
            CounterGet => KeyOp::Count,
            ListPush | ListPop | ListTrim | ListItems => cas(CasOp::List(self.take_list_op()?)),
            _ => cas(CasOp::Sorted(self.take_sorted_op()?)),
        })
    }

    fn take_list_op(&mut self) -> Result<ListOp, Error> {
        if self.op == TransactionVerb::ListPush {
            return Ok(ListOp::Push {
                front: self.front.take().unwrap_or(false),
                items: vec![self.take_value()?],
            });
        }
        if self.op == TransactionVerb::ListPop {
            return Ok(ListOp::Pop {
                front: self.front.take().unwrap_or(true),
                count: self.take_limit(1)?,
            });
        }

        let trims = self.op == TransactionVerb::ListTrim;
        let count = if trims {
            let count = self.limit.take().filter(|&count| count > 0);
            needed("limit", count)?
        } else {
            self.take_limit(DEFAULT_LIMIT)?
        };
        let start = self.offset.take().unwrap_or(0);
        let stop = start.saturating_add_unsigned(count - 1);
        // A range that starts at a negative index must not run past the end and wrap to the front.
        let stop = if start < 0 { stop.min(-1) } else { stop };
        Ok(if trims {
            ListOp::Trim { start, stop }
        } else {
            ListOp::Range { start, stop }
        })
    }

    fn take_sorted_op(&mut self) -> Result<SortedOp, Error> {
        use TransactionVerb::*;

        let rule = Rule::default();
        Ok(match self.op {
            SortedSetPut => SortedOp::Add {
                members: vec![(self.take_member()?, self.take_score()?)],
                rule,
            },
            SortedSetAdd => SortedOp::Increment {
                member: self.take_member()?,
                by: self.take_score()?,
                rule,
            },
            SortedSetRemove => SortedOp::Remove {
                members: vec![self.take_member()?],
            },
            SortedSetGet => SortedOp::Rank {
                member: self.take_member()?,
                reverse: self.take_reverse(),
            },
            SortedSetPop => SortedOp::Pop {
                highest: self.take_reverse(),
                count: self.take_limit(1)?,
            },
            _ => SortedOp::Range {
                extent: Extent::Scores(Edge::Lowest, Edge::Highest),
                reverse: self.take_reverse(),
                offset: u64::try_from(self.offset.take().unwrap_or(0))
                    .map_err(|_| bad_request("in a sorted set, `offset` is 0 or more"))?,
                limit: self.take_limit(DEFAULT_LIMIT)?,
            },
        })
    }

    fn take_listing(&mut self, of: Type) -> Result<KeyOp, Error> {
        let selection = Selection {
            reverse: self.take_reverse(),
            limit: Some(self.take_limit(DEFAULT_LIMIT)? as usize),
            cursor: self.cursor.take(),
            ..Selection::default()
        };
        Ok(KeyOp::List { of, selection })
    }

    /// No value removes the member.
    fn take_set_change(&mut self, value: Option<Value>) -> Result<KeyOp, Error> {
        let element = Element {
            name: self.take_member()?,
            value,
            context: None,
        };
        Ok(KeyOp::Assign {
            of: Type::Set,
            elements: vec![element],
        })
    }

    fn take_value(&mut self) -> Result<Bytes, Error> {
        let value = decode_bytes("value", self.value.take(), self.value_base64.take())?;
        needed("value", value)
    }

    fn take_member(&mut self) -> Result<Bytes, Error> {
        let member = decode_bytes("member", self.member.take(), self.member_base64.take())?;
        needed("member", member)
    }

    fn take_score(&mut self) -> Result<f64, Error> {
        needed("score", self.score.take())?.number()
    }

    fn take_reverse(&mut self) -> bool {
        self.reverse.take().unwrap_or(false)
    }

    fn take_limit(&mut self, default: u64) -> Result<u64, Error> {
        let limit = self.limit.take().unwrap_or(default);
        if !(1..=MAX_ITEMS as u64).contains(&limit) {
            return Err(bad_request(format!(
                "`limit` must be from 1 to {MAX_ITEMS}"
            )));
        }
        Ok(limit)
    }

    fn check_all_taken(&self) -> Result<(), Error> {
        let left = serde_json::to_value(self).unwrap_or_default();
        let mut names = left.as_object().into_iter().flat_map(|left| left.keys());
        match names.find(|name| *name != "op") {
            Some(name) => Err(bad_request(format!("{} takes no `{name}`", left["op"]))),
            None => Ok(()),
        }
    }
}

fn needed<T>(name: &str, member: Option<T>) -> Result<T, Error> {
    member.ok_or_else(|| bad_request(format!("there is no `{name}`")))
}
