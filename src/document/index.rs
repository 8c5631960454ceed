//! What an index finds in a document.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::json::{Json, without_byte_order_mark};
use super::number;
use super::path::{self, Step};
use super::words::{self, Folded};
use crate::protocol::{IndexDefinition, IndexType, IndexValue, MAX_KEY};
use crate::{Code, Error};

/// An index, as the cluster config has it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// Tells it from any earlier index of its name.
    serial: u64,
    pub definition: IndexDefinition,
    steps: Vec<Step>,
}

/// What the entries of one index begin with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IndexId(pub u64);

/// One version of a document.
pub enum Content<'a> {
    Value(Json<'a>),
    /// Some fields of a map, each with its name.
    Fields(Vec<(&'a Bytes, &'a Bytes)>),
}

impl Index {
    pub fn new(serial: u64, definition: IndexDefinition) -> Result<Self, Error> {
        if definition.prefix.len() > MAX_KEY / 8 {
            return Err(Error::new(
                Code::TooLarge,
                "the prefix of an index is over 1 KiB",
            ));
        }
        Ok(Self {
            serial,
            steps: path::parse(&definition.path)?,
            definition,
        })
    }

    pub fn id(&self) -> IndexId {
        if self.holds() != IndexType::Text {
            return IndexId(self.serial);
        }
        let versions = words::VERSIONS.map(u64::to_le_bytes);
        IndexId(xxh3_64_with_seed(versions.as_flattened(), self.serial))
    }

    pub fn holds(&self) -> IndexType {
        self.definition.holds
    }

    pub fn covers(&self, key: &[u8]) -> bool {
        key.starts_with(self.definition.prefix.as_bytes())
    }

    /// The one field that it reads of a map, if any.
    pub fn field(&self) -> Option<&[u8]> {
        match self.steps.first()? {
            Step::Member(name) => Some(name.as_bytes()),
            _ => None,
        }
    }

    /// Visits the sort keys of a key's content. Returns whether all that lies at the path has the index's type.
    pub fn for_each_sort_key(
        &self,
        key: &[u8],
        content: &Content,
        mut visit: impl FnMut(&[u8]),
    ) -> bool {
        self.for_each_text(key, content, |text| {
            match self.holds() {
                IndexType::String => visit(text.as_bytes()),
                IndexType::Number => return number::sort_key(text).map(|it| visit(&it)).is_some(),
                IndexType::Text => Folded::new(text).for_each_token(|token| {
                    token.sort_keys().for_each(|it| visit(it.as_bytes()));
                }),
            }
            true
        })
    }

    /// What a client is shown of a sort key.
    pub fn value_of(&self, sort_key: &[u8]) -> IndexValue {
        match self.holds() {
            IndexType::Number => IndexValue::Number(number::spell(&number::decimal(sort_key))),
            _ => IndexValue::String(String::from_utf8_lossy(sort_key).into()),
        }
    }

    /// Visits the strings at the path, and for an index of numbers the digits of numbers too. Returns whether there is
    /// nothing else, and `take` has taken all.
    pub(super) fn for_each_text(
        &self,
        key: &[u8],
        content: &Content,
        mut take: impl FnMut(&str) -> bool,
    ) -> bool {
        let mut is_all_taken = true;
        let mut visit = |json: &Json| {
            is_all_taken &= match json {
                Json::String(text) => take(text),
                Json::Number(digits) => self.holds() == IndexType::Number && take(digits),
                _ => false,
            };
        };
        match content {
            _ if !self.covers(key) => {}
            Content::Value(json) => path::follow(json, &self.steps, &mut visit),
            Content::Fields(fields) => {
                for (_, bytes) in fields.iter().filter(|(name, _)| self.field() == Some(name)) {
                    path::follow(&self.read_field(bytes), &self.steps[1..], &mut visit);
                }
            }
        }
        is_all_taken
    }

    /// A field is text, unless the path leads further into it.
    fn read_field<'a>(&self, bytes: &'a [u8]) -> Json<'a> {
        if self.steps.len() > 1 {
            return Json::parse(bytes);
        }
        str::from_utf8(without_byte_order_mark(bytes))
            .map_or(Json::Invalid, |it| Json::String(it.into()))
    }
}
