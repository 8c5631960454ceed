//! A key, or one page of a large collection, as it travels between a cluster and a file.

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::api::content::{Content, Sibling};
use crate::protocol::{MAX_KEY, MAX_VALUE, Value};

/// Backup files store this type, so the names of its fields are fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub key: Bytes,
    /// The expiry of a collection or counter as a whole. A value's is in its siblings.
    pub expires: Option<SystemTime>,
    pub content: Content,
}

/// The bytes of one sibling or element.
struct Size {
    name: usize,
    value: usize,
}

impl Part {
    /// A part whose key as a whole has no expiry.
    pub fn new(key: impl Into<Bytes>, content: Content) -> Self {
        Self {
            key: key.into(),
            expires: None,
            content,
        }
    }

    pub fn from_value(key: impl Into<Bytes>, value: Value) -> Self {
        Self::new(key, Content::Value(vec![Sibling::new(value)]))
    }

    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        let sizes = self.sizes().into_iter();
        let content: usize = sizes.map(|size| 100 + size.name + size.value).sum();
        200 + self.key.len() + content
    }

    /// Whether a value or field has several versions.
    pub fn has_siblings(&self) -> bool {
        match &self.content {
            Content::Value(siblings) => siblings.len() > 1,
            Content::Map(fields) => fields.iter().any(|(_, siblings)| siblings.len() > 1),
            _ => false,
        }
    }

    /// Refuses a name or value that a node would refuse as too large.
    pub fn check_limits(&self) -> Result<(), String> {
        let key = Size {
            name: self.key.len(),
            value: 0,
        };
        for Size { name, value } in self.sizes().into_iter().chain([key]) {
            if name > MAX_KEY {
                return Err(format!(
                    "a key, field or member has {name} bytes, and the limit is {MAX_KEY}"
                ));
            }
            if value > MAX_VALUE {
                return Err(format!(
                    "a value has {value} bytes, and the limit is {MAX_VALUE}"
                ));
            }
        }
        Ok(())
    }

    fn sizes(&self) -> Vec<Size> {
        let size = |name: &[u8], value: &[u8]| Size {
            name: name.len(),
            value: value.len(),
        };
        let of_siblings = |name: &[u8], siblings: &[Sibling]| -> Vec<Size> {
            siblings
                .iter()
                .map(|sibling| size(name, &sibling.value.bytes))
                .collect()
        };
        match &self.content {
            Content::Value(siblings) => of_siblings(b"", siblings),
            Content::Counter(_) => Vec::new(),
            Content::Map(fields) => fields
                .iter()
                .flat_map(|(name, siblings)| of_siblings(name, siblings))
                .collect(),
            Content::Set(members) => members.iter().map(|(name, _)| size(name, b"")).collect(),
            Content::List(items) => items.iter().map(|item| size(b"", item)).collect(),
            Content::Stream(pairs) => pairs.iter().map(|(_, value)| size(b"", value)).collect(),
            Content::SortedSet(members) => {
                members.iter().map(|(name, _)| size(name, b"")).collect()
            }
        }
    }
}
