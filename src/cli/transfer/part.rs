//! A key, or one page of a large collection, as it travels between a cluster and a file.

use std::time::SystemTime;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::api::content::{Content, Sibling, Size};
use crate::protocol::{PastVersion, Value};

/// Backup files store this type, so the names of its fields are fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub key: Bytes,
    /// The expiry of a collection or counter as a whole. A value's is in its siblings.
    pub expires: Option<SystemTime>,
    pub content: Content,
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
        let sizes = self.content.sizes().into_iter();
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

    /// Whether it has expired as a whole, or each thing in it has.
    pub fn has_expired(&self, now: SystemTime) -> bool {
        let has_passed = |end: Option<SystemTime>| end.is_some_and(|end| end <= now);
        let ends = |siblings: &[Sibling]| Vec::from_iter(siblings.iter().map(|it| it.expires));
        let ends = match &self.content {
            Content::Value(siblings) => ends(siblings),
            Content::Map(fields) => fields.iter().flat_map(|(_, it)| ends(it)).collect(),
            Content::Set(members) => members.iter().map(|(_, expires)| *expires).collect(),
            _ => Vec::new(),
        };
        has_passed(self.expires) || (!ends.is_empty() && ends.into_iter().all(has_passed))
    }

    pub fn large_values(&self) -> impl Iterator<Item = &Value> {
        let siblings = match &self.content {
            Content::Value(siblings) => &siblings[..],
            _ => &[],
        };
        siblings
            .iter()
            .map(|it| &it.value)
            .filter(|it| it.is_large())
    }

    /// Refuses a name or value that a node would refuse as too large.
    pub fn check_limits(&self) -> Result<(), String> {
        Size {
            name: self.key.len(),
            value: 0,
        }
        .check()?;
        self.content.check_limits()
    }

    /// Gives the key an expiry, in the place that its type has for that.
    pub fn expiring(mut self, expires: Option<SystemTime>) -> Self {
        match &mut self.content {
            Content::Value(siblings) => siblings.iter_mut().for_each(|it| it.expires = expires),
            _ => self.expires = expires,
        }
        self
    }
}

/// A page of the history of one value or field. Backup files store this type, so the names of its fields are fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryPart {
    pub of: Subject,
    /// Newest first.
    pub versions: Vec<PastVersion>,
}

/// A value or field that has a history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub key: Bytes,
    pub field: Option<Bytes>,
    /// When the siblings that the backup holds were written.
    pub times: Vec<SystemTime>,
}

impl HistoryPart {
    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        let values = self.versions.iter().map(|it| 100 + it.value.bytes.len());
        let field = self.of.field.as_ref().map_or(0, Bytes::len);
        200 + self.of.key.len() + field + values.sum::<usize>()
    }
}
