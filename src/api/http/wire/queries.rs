//! The JSON of indexes and queries. Numbers pass through as their digits.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use crate::document::{Json, Members};
use crate::protocol::{
    Aggregate, Filter, IndexDefinition, IndexStatus, IndexType, IndexValue, QueryRequest, Totals,
};

/// Which part of each JSON value or map an index holds.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IndexBody {
    /// Such as `$.price` or `$.items[*].sku`. In a map, the first name is that of a field.
    #[schemars(example = &"$.price")]
    pub path: String,
    #[serde(rename = "type")]
    pub holds: IndexType,
    /// It covers only the keys that begin with this.
    pub prefix: Option<String>,
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct JsonIndex {
    pub name: String,
    pub path: String,
    #[serde(rename = "type")]
    pub holds: IndexType,
    pub prefix: Option<String>,
    /// Whether every node that is up has built it.
    pub ready: bool,
    /// How much of that is done, from 0 to 1.
    pub progress: f64,
    /// How many of its keys are not JSON, or have another type at the path. They are counted once it is ready.
    pub unindexed: Option<u64>,
    /// There were too many of those to count them all.
    pub more_unindexed: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct JsonIndexes {
    pub items: Vec<JsonIndex>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueryBody {
    /// For each index, a value or an object of operators. All must hold.
    #[serde(rename = "where")]
    pub conditions: Option<Conditions>,
    /// Only keys that begin with this.
    pub prefix: Option<String>,
    /// An index of strings or numbers. Documents that have no value in it come last.
    pub order_by: Option<String>,
    pub reverse: Option<bool>,
    /// The most items in a page: 1,000 by default, and up to 10,000.
    pub limit: Option<usize>,
    pub cursor: Option<String>,
    /// Whether the items bring their plain values.
    pub values: Option<bool>,
    /// Answers with totals in place of documents.
    pub aggregate: Option<AggregateBody>,
    /// An index. Answers with the totals for each of its values.
    pub group_by: Option<String>,
}

/// All but `count` name an index.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AggregateBody {
    /// The count is given unless this is false.
    pub count: Option<bool>,
    pub sum: Option<String>,
    pub avg: Option<String>,
    pub min: Option<String>,
    pub max: Option<String>,
    /// The same as beside `aggregate`.
    pub group_by: Option<String>,
}

pub struct Conditions(Vec<(String, Filter)>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Operators {
    #[serde(rename = "in", default, deserialize_with = "not_null")]
    one_of: Option<Vec<JsonScalar>>,
    #[serde(default, deserialize_with = "not_null")]
    gt: Option<JsonScalar>,
    #[serde(default, deserialize_with = "not_null")]
    gte: Option<JsonScalar>,
    #[serde(default, deserialize_with = "not_null")]
    lt: Option<JsonScalar>,
    #[serde(default, deserialize_with = "not_null")]
    lte: Option<JsonScalar>,
    #[serde(default, deserialize_with = "not_null")]
    prefix: Option<String>,
    /// All of these words, in an index of text.
    #[serde(rename = "match", default, deserialize_with = "not_null")]
    words: Option<String>,
}

/// A string or a number.
pub struct JsonScalar(IndexValue);

/// It has what was asked for. An average, minimum or maximum of nothing is null.
#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct JsonTotals {
    /// Null for the documents that have no value in the index.
    group: Option<Option<JsonScalar>>,
    count: Option<u64>,
    sum: Option<Option<JsonScalar>>,
    avg: Option<Option<JsonScalar>>,
    min: Option<Option<JsonScalar>>,
    max: Option<Option<JsonScalar>>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum JsonAggregate {
    Groups { groups: Vec<JsonTotals> },
    All(JsonTotals),
}

/// Describes the two kinds of answer to a query.
#[derive(JsonSchema)]
#[serde(untagged)]
pub enum QueryAnswer {
    Page(super::JsonPage),
    Aggregate(JsonAggregate),
}

impl From<IndexBody> for IndexDefinition {
    fn from(body: IndexBody) -> Self {
        Self::new(body.path, body.holds).with_prefix(body.prefix.unwrap_or_default())
    }
}

impl JsonIndex {
    pub fn of((name, status): (String, IndexStatus)) -> Self {
        let IndexDefinition {
            path,
            holds,
            prefix,
        } = status.definition;
        Self {
            name,
            path,
            holds,
            prefix: Some(prefix).filter(|it| !it.is_empty()),
            ready: status.ready,
            progress: status.progress,
            unindexed: status.unindexed,
            more_unindexed: status.more_unindexed.then_some(true),
        }
    }
}

impl QueryBody {
    pub fn wants_count(&self) -> bool {
        self.aggregate.as_ref().and_then(|it| it.count) != Some(false)
    }

    /// Without its namespace and options.
    pub fn into_request(self) -> QueryRequest {
        let aggregate = self
            .aggregate
            .or_else(|| self.group_by.is_some().then(AggregateBody::default));
        QueryRequest {
            filters: self.conditions.map(|it| it.0).unwrap_or_default(),
            prefix: self.prefix.unwrap_or_default().into(),
            order_by: self.order_by,
            reverse: self.reverse.unwrap_or(false),
            limit: self.limit,
            cursor: self.cursor.filter(|it| !it.is_empty()),
            values: self.values.unwrap_or(false),
            aggregate: aggregate.map(|it| Aggregate {
                sum: it.sum,
                avg: it.avg,
                min: it.min,
                max: it.max,
                group_by: self.group_by.or(it.group_by),
            }),
            ..QueryRequest::default()
        }
    }
}

impl JsonAggregate {
    pub fn of(all: Vec<Totals>, wanted: &Aggregate, wants_count: bool) -> Self {
        let member = |asked: &Option<String>, value: Option<IndexValue>| {
            asked.as_ref().map(|_| value.map(JsonScalar))
        };
        let to_json = |totals: Totals| JsonTotals {
            group: member(&wanted.group_by, totals.group),
            count: wants_count.then_some(totals.count),
            sum: member(&wanted.sum, totals.sum),
            avg: member(&wanted.avg, totals.avg),
            min: member(&wanted.min, totals.min),
            max: member(&wanted.max, totals.max),
        };
        match wanted.group_by {
            Some(_) => Self::Groups {
                groups: all.into_iter().map(to_json).collect(),
            },
            None => Self::All(to_json(all.into_iter().next().unwrap_or_default())),
        }
    }
}

impl From<Operators> for Filter {
    fn from(operators: Operators) -> Self {
        let value = |scalar: Option<JsonScalar>| scalar.map(|it| it.0);
        Self {
            one_of: operators
                .one_of
                .map(|all| all.into_iter().map(|it| it.0).collect()),
            gt: value(operators.gt),
            gte: value(operators.gte),
            lt: value(operators.lt),
            lte: value(operators.lte),
            prefix: operators.prefix,
            words: operators.words,
        }
    }
}

/// An index that is named twice has two conditions.
impl<'de> Deserialize<'de> for Conditions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Members(members) = Members::<&RawValue>::deserialize(deserializer)?;
        let mut conditions = Vec::new();
        for (name, raw) in members {
            let filter = if raw.get().starts_with('{') {
                Operators::deserialize(raw).map(Filter::from)
            } else {
                JsonScalar::deserialize(raw).map(|it| Filter::equals(it.0))
            };
            let filter = filter.map_err(|cause| {
                D::Error::custom(format!("in the condition on `{name:.64}`: {cause}"))
            })?;
            conditions.push((name.into(), filter));
        }
        Ok(Self(conditions))
    }
}

impl<'de> Deserialize<'de> for JsonScalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Json::of(<&RawValue>::deserialize(deserializer)?) {
            Json::String(text) => Ok(Self(IndexValue::String(text.into()))),
            Json::Number(digits) => Ok(Self(IndexValue::Number(digits.into()))),
            _ => Err(D::Error::custom("an index holds only strings and numbers")),
        }
    }
}

impl Serialize for JsonScalar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            IndexValue::String(text) => text.serialize(serializer),
            IndexValue::Number(digits) => {
                let number: &RawValue =
                    serde_json::from_str(digits).map_err(serde::ser::Error::custom)?;
                number.serialize(serializer)
            }
        }
    }
}

impl JsonSchema for JsonScalar {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "IndexValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number"] })
    }
}

impl JsonSchema for Conditions {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Conditions".into()
    }

    fn json_schema(schemas: &mut SchemaGenerator) -> Schema {
        let either = [
            schemas.subschema_for::<JsonScalar>(),
            schemas.subschema_for::<Operators>(),
        ];
        json_schema!({ "type": "object", "additionalProperties": { "anyOf": either } })
    }
}

/// A bound that a program has left null must not pass for no bound.
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
