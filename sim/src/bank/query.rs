//! A step that reads one number, sent as a query. It must give what the plain read would.

use ringkv::internal::{Filter, QueryRequest, Response};
use ringkv::{Aggregate, IndexDefinition, IndexType};

use super::NAMESPACE;
use super::step::{Step, key_of, padded};

/// Of plain values, of the field that expires, and of one field in a map's tree.
pub const INDEXES: [&str; 3] = ["value", "lease", "field"];

pub fn definition_of(name: &str) -> Option<IndexDefinition> {
    let path = match name {
        "value" => "$".into(),
        "lease" => "$.f".into(),
        "field" => format!("$.{}", padded(Step::INDEXED_FIELD)),
        _ => return None,
    };
    Some(IndexDefinition::new(path, IndexType::Number))
}

impl Step {
    pub const INDEXED_FIELD: i64 = 30;

    /// A listing for a value, and a sum for a field.
    pub fn query(self, book: usize) -> QueryRequest {
        let (name, index) = match self {
            Self::GetLease(name @ Self::LEASE_MAP) => (name, "lease"),
            Self::GetField(name, _) => (name, "field"),
            Self::Get(name) | Self::GetLease(name) => (name, "value"),
            other => unreachable!("{other:?} is not drawn as a query"),
        };
        let any_number = Filter {
            gte: Some(i64::MIN.into()),
            ..Filter::default()
        };
        let mut request = QueryRequest {
            namespace: NAMESPACE.into(),
            filters: vec![(index.into(), any_number)],
            prefix: key_of(book, name).into(),
            values: index == "value",
            ..QueryRequest::default()
        };
        if !request.values {
            request.aggregate.insert(Aggregate::default()).sum = Some(index.into());
        }
        request
    }
}

/// `None` unless it answers a query in full.
pub fn numbers_of_answer(response: &Response) -> Option<Vec<i64>> {
    let number = |text: &str| text.parse().unwrap_or(i64::MIN);
    match response {
        Response::Page(page) if page.cursor.is_none() => {
            let entries = page.items.iter().flat_map(|it| &it.entries);
            Some(
                entries
                    .map(|it| number(&String::from_utf8_lossy(&it.value.bytes)))
                    .collect(),
            )
        }
        Response::Totals(totals) => {
            let sums = totals
                .iter()
                .filter(|it| it.count > 0)
                .flat_map(|it| &it.sum);
            Some(sums.map(|it| number(it.as_str())).collect())
        }
        _ => None,
    }
}
