//! The documents of the namespace `docs`, the queries that clients draw, and the log of their answers.
//!
//! A document's content follows from its tag. So documents are written as any plain value or field is, the checkers of
//! those judge them too, and the history alone tells which of them match a query.

use std::ops::Range;

use ringkv::internal::{Filter, QueryRequest};
use ringkv::{Aggregate, IndexDefinition, IndexType};

use crate::history::Op;
use crate::rng::Rng;
use crate::world::{Content, Tag};

/// A script creates it with `namespace docs`.
pub const NAMESPACE: &str = "docs";
/// What the keys of values begin with, and those of maps.
pub const VALUES: &str = "d";
pub const MAPS: &str = "e";
/// Each holds a document of its own.
pub const FIELDS: [&str; 2] = ["a", "b"];

/// The indexes that a script can name, with their paths.
pub const INDEXES: [(&str, &str, IndexType); 5] = [
    ("n", "$.n", IndexType::Number),
    ("s", "$.s", IndexType::String),
    ("t", "$.t", IndexType::Text),
    ("a", "$.a.n", IndexType::Number),
    ("b", "$.b.s", IndexType::String),
];

#[derive(Clone, Debug)]
pub enum Condition {
    NumberIn(Range<u64>),
    HasLetter(char),
    HasWord(&'static str),
}

#[derive(Clone, Debug)]
pub struct Query {
    pub is_on_maps: bool,
    pub conditions: Vec<Condition>,
    pub form: Form,
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Listing {
        is_ordered: bool,
        reverse: bool,
        limit: usize,
    },
    /// The count, and the sum of the numbers.
    Totals,
}

/// A query that was answered to its last page.
pub struct Answered {
    /// Its node, its times and its quorum.
    pub op: Op,
    pub query: Query,
    pub answer: Answer,
}

#[derive(Debug)]
pub enum Answer {
    /// Each key, with the siblings of its value.
    Listed(Vec<(String, Vec<Tag>)>),
    Totals {
        count: u64,
        sum: u64,
    },
}

pub fn definition_of(name: &str) -> Option<IndexDefinition> {
    let (_, path, holds) = INDEXES.into_iter().find(|(other, ..)| *other == name)?;
    Some(IndexDefinition::new(path, holds))
}

impl Condition {
    pub fn holds_for(&self, content: &Content) -> bool {
        match self {
            Self::NumberIn(range) => content.number.is_some_and(|it| range.contains(&it)),
            Self::HasLetter(letter) => content.letters.contains(letter),
            Self::HasWord(word) => content.words.contains(word),
        }
    }

    /// The field that it is about, in a map.
    pub fn field(&self) -> &'static str {
        FIELDS[usize::from(!matches!(self, Self::NumberIn(_)))]
    }

    fn filter(&self, is_on_maps: bool) -> (String, Filter) {
        let mut filter = Filter::default();
        let index = match self {
            Self::NumberIn(range) => {
                filter.gte = Some(range.start.into());
                filter.lt = Some(range.end.into());
                "n"
            }
            Self::HasLetter(letter) => {
                filter = Filter::equals(letter.to_string());
                "s"
            }
            Self::HasWord(word) => {
                filter.words = Some(word.to_uppercase());
                "t"
            }
        };
        (if is_on_maps { self.field() } else { index }.into(), filter)
    }
}

impl Query {
    pub fn draw(rng: &Rng) -> Self {
        let is_on_maps = rng.chance(30);
        let lowest = rng.between(0..=7) as u64;
        let mut conditions = vec![
            Condition::NumberIn(lowest..lowest + rng.between(1..=8) as u64),
            Condition::HasLetter(rng.one_of(Content::LETTERS)),
        ];
        if !is_on_maps {
            conditions.push(Condition::HasWord(rng.one_of(Content::WORDS)));
        }
        let mut conditions = rng.shuffled(conditions);
        conditions.truncate(rng.one_of([1, 1, 2]));

        if rng.chance(25) {
            conditions.truncate(rng.between(0..=2));
            return Self {
                is_on_maps,
                conditions,
                form: Form::Totals,
            };
        }
        let form = Form::Listing {
            is_ordered: rng.chance(40),
            reverse: rng.chance(30),
            limit: rng.one_of([1, 3, 100]),
        };
        Self {
            is_on_maps,
            conditions,
            form,
        }
    }

    pub fn key_prefix(&self) -> &'static str {
        if self.is_on_maps { MAPS } else { VALUES }
    }

    /// Whether its order goes by the numbers, so that a write can move a key past a cursor.
    pub fn is_ordered_by_number(&self) -> bool {
        let has_only_ranges = self
            .conditions
            .iter()
            .all(|it| matches!(it, Condition::NumberIn(_)));
        matches!(self.form, Form::Listing { is_ordered, .. } if is_ordered || has_only_ranges)
    }

    pub fn request(&self) -> QueryRequest {
        let numbers = if self.is_on_maps { "a" } else { "n" };
        let mut request = QueryRequest {
            namespace: NAMESPACE.into(),
            filters: self
                .conditions
                .iter()
                .map(|it| it.filter(self.is_on_maps))
                .collect(),
            prefix: self.key_prefix().into(),
            ..QueryRequest::default()
        };
        match self.form {
            Form::Listing {
                is_ordered,
                reverse,
                limit,
            } => {
                request.order_by = is_ordered.then(|| numbers.into());
                request.reverse = reverse;
                request.limit = Some(limit);
                request.values = true;
            }
            Form::Totals => {
                request.aggregate.insert(Aggregate::default()).sum = Some(numbers.into())
            }
        }
        request
    }
}
