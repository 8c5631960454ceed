//! The JSON that a client sends. A member that is not known is refused.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::encoding::{decode_bytes, decode_list};
use crate::api::http::error::bad_request;
use crate::protocol::{BatchOp, Element, KeyOp, read_some};
use crate::{Context, Error, Ttl, Value};

#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ValuePatch {
    /// Adds to an integer, unless that takes it below `min`.
    pub add: Option<i64>,
    pub min: Option<i64>,
    pub append: Option<String>,
    pub append_base64: Option<String>,
    /// The value's expiry, from now.
    #[serde(deserialize_with = "read_some")]
    pub ttl: Option<Ttl>,
}

#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Lifetime {
    /// The expiry of the whole, from now.
    #[serde(deserialize_with = "read_some")]
    pub ttl: Option<Ttl>,
}

#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MapPatch {
    /// Each field's text, or null to delete it.
    pub fields: BTreeMap<String, Option<String>>,
    /// For fields that need more than text.
    pub items: Vec<FieldChange>,
    /// The expiry of the whole map, from now.
    #[serde(deserialize_with = "read_some")]
    pub ttl: Option<Ttl>,
}

/// Without a value, it deletes the field.
#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FieldChange {
    pub field: Option<String>,
    pub field_base64: Option<String>,
    pub value: Option<String>,
    pub value_base64: Option<String>,
    pub content_type: Option<String>,
    pub context: Option<String>,
}

#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetPatch {
    pub add: Vec<String>,
    pub add_base64: Vec<String>,
    pub remove: Vec<String>,
    pub remove_base64: Vec<String>,
    /// The expiry of the whole set, from now.
    #[serde(deserialize_with = "read_some")]
    pub ttl: Option<Ttl>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Increment {
    pub by: i64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchBody {
    pub ops: Vec<JsonOp>,
}

#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JsonOp {
    pub op: Verb,
    pub key: Option<String>,
    pub key_base64: Option<String>,
    pub value: Option<String>,
    pub value_base64: Option<String>,
    pub content_type: Option<String>,
    pub context: Option<String>,
    #[serde(default, deserialize_with = "read_some")]
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Get,
    Put,
    Delete,
}

impl MapPatch {
    pub fn elements(self) -> Result<Vec<Element>, Error> {
        let plain = self.fields.into_iter().map(|(field, value)| FieldChange {
            field: Some(field),
            value,
            ..Default::default()
        });
        plain
            .chain(self.items)
            .map(FieldChange::into_element)
            .collect()
    }
}

impl FieldChange {
    fn into_element(self) -> Result<Element, Error> {
        let name = decode_bytes("field", self.field, self.field_base64)?
            .ok_or_else(|| bad_request("an item has no `field`"))?;
        let bytes = decode_bytes("value", self.value, self.value_base64)?;
        let content_type = self.content_type;
        Ok(Element {
            name,
            value: bytes.map(|bytes| Value::typed(bytes, content_type)),
            context: self.context.map(Context),
        })
    }
}

impl SetPatch {
    /// The adds come last, and so win.
    pub fn elements(self) -> Result<Vec<Element>, Error> {
        let removed = decode_list("remove", self.remove, self.remove_base64)?;
        let added = decode_list("add", self.add, self.add_base64)?;
        let element = |name, value| Element {
            name,
            value,
            context: None,
        };
        let removals = removed.into_iter().map(|name| element(name, None));
        let additions = added
            .into_iter()
            .map(|name| element(name, Some(Value::default())));
        Ok(removals.chain(additions).collect())
    }
}

impl TryFrom<JsonOp> for BatchOp {
    type Error = Error;

    fn try_from(json: JsonOp) -> Result<Self, Error> {
        let key = decode_bytes("key", json.key, json.key_base64)?
            .ok_or_else(|| bad_request("there is no `key`"))?;
        let value = decode_bytes("value", json.value, json.value_base64)?;
        let context = json.context.map(Context);
        let content_type = json.content_type;
        let ttl = json.ttl;

        let op = match (json.op, value, context) {
            (Verb::Put, Some(bytes), context) => KeyOp::Put {
                value: Value::typed(bytes, content_type),
                context,
            },
            (Verb::Put, None, _) => return Err(bad_request("a put needs a `value`")),
            (Verb::Delete, None, context) if ttl.is_none() => KeyOp::Delete { context },
            (Verb::Get, None, None) if ttl.is_none() => KeyOp::Get,
            _ => {
                return Err(bad_request(
                    "only a put has a `value` or a `ttl`, and a get has no `context`",
                ));
            }
        };
        Ok(Self { key, op, ttl })
    }
}
