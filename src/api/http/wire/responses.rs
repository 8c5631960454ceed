//! The JSON that a node sends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::encoding::{encode_bytes, format_time};
use super::headers::OCTET_STREAM;
use crate::protocol::Summary;
use crate::{Applied, Code, Context, Entry, FeedItem, FeedPage, NamespaceSettings, Page, Type};

/// An error, as RFC 9457 has it.
#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub code: Code,
    pub detail: String,
    /// Only a failed write has it.
    pub applied: Option<Applied>,
    pub failed: Option<Failed>,
}

/// The index of the condition or operation for which a transaction was not applied.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Failed {
    If(usize),
    Op(usize),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Siblings {
    pub siblings: Vec<JsonEntry>,
}

/// One version of a value.
#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct JsonEntry {
    pub value: Option<String>,
    pub value_base64: Option<String>,
    pub content_type: Option<String>,
    pub expires: Option<String>,
    /// When it was written, in a namespace that keeps history.
    pub time: Option<String>,
    /// In place of the value, if that is over 16 MiB.
    pub large: Option<LargeValue>,
}

/// A value that must be read by itself. Its ETag is the `sibling` that picks it among others.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LargeValue {
    pub size: u64,
    pub etag: String,
}

/// A key, field or member, with its value or its siblings.
#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct JsonItem {
    pub key: Option<String>,
    pub key_base64: Option<String>,
    #[serde(rename = "type")]
    pub holds: Option<Type>,
    pub field: Option<String>,
    pub field_base64: Option<String>,
    pub member: Option<String>,
    pub member_base64: Option<String>,
    #[serde(flatten)]
    pub entry: JsonEntry,
    pub siblings: Option<Vec<JsonEntry>>,
    pub context: Option<String>,
}

/// A key's type and expiry, without its content.
#[derive(Serialize, JsonSchema)]
pub struct KeySummary {
    /// Null if the key is absent.
    #[serde(rename = "type")]
    pub holds: Option<Type>,
    pub expires: Option<String>,
}

/// What the caller may do.
#[derive(Serialize, JsonSchema)]
pub struct Rights {
    /// Null if it may do anything.
    pub token: Option<crate::protocol::Token>,
}

/// Part of a listing. Only the last has no cursor.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JsonPage {
    pub items: Vec<JsonItem>,
    pub cursor: Option<String>,
}

/// Some of the keys that have changed, as they are now.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JsonFeedPage {
    pub items: Vec<JsonChange>,
    pub cursor: String,
    /// Whether no further change was known when the page was read.
    pub caught_up: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JsonChange {
    #[serde(flatten)]
    pub item: JsonItem,
    /// A key that is deleted or has expired has no type.
    pub deleted: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub value: i64,
}

/// The sum after an `add`, or the length after an `append`.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Patched {
    Value(i64),
    Length(i64),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    pub items: Vec<crate::protocol::Token>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BatchResults {
    pub results: Vec<BatchResult>,
}

/// What the operation would have been answered on its own.
#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BatchResult {
    pub status: u16,
    #[serde(flatten)]
    pub item: JsonItem,
    pub code: Option<Code>,
    pub detail: Option<String>,
    pub applied: Option<Applied>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Namespaces {
    pub items: Vec<NamedSettings>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NamedSettings {
    pub name: String,
    #[serde(flatten)]
    pub settings: NamespaceSettings,
}

impl JsonEntry {
    pub fn new(bytes: &[u8], content_type: Option<String>) -> Self {
        let (value, value_base64) = encode_bytes(bytes);
        Self {
            value,
            value_base64,
            content_type: content_type.or_else(|| Some(OCTET_STREAM.into())),
            ..Self::default()
        }
    }
}

impl From<Entry> for JsonEntry {
    fn from(entry: Entry) -> Self {
        let mut json = Self {
            expires: entry.expires.map(format_time),
            time: entry.time.map(format_time),
            ..Self::new(&entry.value.bytes, entry.value.content_type)
        };
        if let Some(manifest) = entry.value.manifest {
            json.value = None;
            json.large = Some(LargeValue {
                size: manifest.size,
                etag: entry.etag,
            });
        }
        json
    }
}

impl From<Summary> for KeySummary {
    fn from(summary: Summary) -> Self {
        Self {
            holds: summary.holds,
            expires: summary.expires.map(format_time),
        }
    }
}

impl JsonItem {
    pub fn key(name: &[u8], holds: Type) -> Self {
        let (key, key_base64) = encode_bytes(name);
        Self {
            key,
            key_base64,
            holds: Some(holds),
            ..Self::default()
        }
    }

    pub fn field(name: &[u8]) -> Self {
        let (field, field_base64) = encode_bytes(name);
        Self {
            field,
            field_base64,
            ..Self::default()
        }
    }

    pub fn member(name: &[u8]) -> Self {
        let (member, member_base64) = encode_bytes(name);
        Self {
            member,
            member_base64,
            ..Self::default()
        }
    }

    /// Adds the item's value, or its siblings if there are several versions.
    pub fn with_entries(self, entries: Vec<Entry>, context: Option<Context>) -> Self {
        let mut entries: Vec<JsonEntry> = entries.into_iter().map(JsonEntry::from).collect();
        let (entry, siblings) = if entries.len() > 1 {
            (None, Some(entries))
        } else {
            (entries.pop(), None)
        };
        Self {
            entry: entry.unwrap_or_default(),
            siblings,
            context: context.map(|context| context.0),
            ..self
        }
    }
}

impl JsonPage {
    /// `item_named` makes an item from its name and type: as a key, a field or a member.
    pub fn of(Page { items, cursor }: Page, item_named: impl Fn(&[u8], Type) -> JsonItem) -> Self {
        let items = items.into_iter().map(|item| {
            item_named(&item.name, item.holds).with_entries(item.entries, item.context)
        });
        Self {
            items: items.collect(),
            cursor,
        }
    }
}

impl From<FeedPage> for JsonFeedPage {
    fn from(page: FeedPage) -> Self {
        let change = |item: FeedItem| {
            let (key, key_base64) = encode_bytes(&item.key);
            let named = JsonItem {
                key,
                key_base64,
                holds: item.holds,
                ..JsonItem::default()
            };
            JsonChange {
                item: named.with_entries(item.entries, item.context),
                deleted: item.holds.is_none(),
            }
        };
        Self {
            items: page.items.into_iter().map(change).collect(),
            cursor: page.cursor,
            caught_up: page.caught_up,
        }
    }
}
