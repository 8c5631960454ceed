//! A query, checked against its namespace's indexes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::documents::{Document, Wanted};
use super::lookup::Lookup;
use crate::document::entry::Candidate;
use crate::document::{Content, Index, Json, Predicate, SortKeyRanges, number};
use crate::protocol::{Aggregate, Filter, IndexType, IndexValue, MAX_KEY, QueryRequest};
use crate::replica::Stage;
use crate::types::limits::check_size;
use crate::types::scope::Scope;
use crate::types::token_limits::{check_field, check_has_no_families};
use crate::{Code, Error};

const MAX_CONDITIONS: usize = 16;
/// The check tests every condition, so no more than these need to be looked up.
const MAX_LOOKUPS: usize = 8;

pub(super) struct Plan {
    /// All that the request names.
    pub indexes: BTreeMap<String, Arc<Index>>,
    predicates: Vec<Predicate>,
    /// Any one of them leads to every match. Each condition's first comes before any second.
    pub lookups: Vec<Lookup>,
    /// What the keys of all matches begin with.
    pub prefix: Bytes,
    /// Whether the client must learn nothing of other keys.
    pub is_limited: bool,
    only_maps: bool,
    pub wanted: Wanted,
}

impl Plan {
    pub fn new(scope: &Scope, request: &QueryRequest) -> Result<Self, Error> {
        scope.require_disk("indexes")?;
        check_size("prefix", request.prefix.len(), MAX_KEY)?;
        check_shape(request)?;

        let mut indexes = BTreeMap::new();
        let mut predicates = Vec::new();
        for (name, filter) in request.sorted_filters() {
            let index = find_index(scope, request, name, type_for(filter))?;
            predicates.push(Predicate::new(name, index.clone(), filter)?);
            indexes.insert(name.clone(), index);
        }
        for Use {
            part,
            name,
            suggested,
        } in other_uses(request)
        {
            let index = find_index(scope, request, name, suggested)?;
            let needs_numbers = matches!(part, "sum" | "avg");
            if index.holds() == IndexType::Text
                || (needs_numbers && index.holds() != IndexType::Number)
            {
                let holds = index.holds().name();
                return Err(bad_request(format!(
                    "`{part}` cannot use `{name}`, which is an index of the type {holds}"
                )));
            }
            indexes.insert(name.into(), index);
        }

        let prefix = common_prefix(request, &indexes, &predicates);
        let mut lookups = Vec::new();
        for ((name, _), predicate) in request.sorted_filters().into_iter().zip(&predicates) {
            let needed = predicate.needed_sort_keys().into_iter();
            lookups.extend(
                needed
                    .map(|ranges| Lookup::new(name, &predicate.index, ranges, &prefix))
                    .enumerate(),
            );
        }
        lookups.sort_by_key(|(turn, _)| *turn);
        lookups.truncate(MAX_LOOKUPS.max(predicates.len()));

        let mut fields = Vec::from_iter(
            indexes
                .values()
                .filter_map(|it| it.field())
                .map(Bytes::copy_from_slice),
        );
        fields.sort();
        fields.dedup();
        Ok(Self {
            wanted: Wanted {
                fields,
                every_map: predicates.is_empty(),
            },
            prefix,
            is_limited: request.limits.is_some(),
            only_maps: request
                .limits
                .as_ref()
                .is_some_and(|it| !it.families.is_empty()),
            lookups: lookups.into_iter().map(|(_, lookup)| lookup).collect(),
            indexes,
            predicates,
        })
    }

    /// Refuses an index that is not ready, even if this query could do without its entries. Only where this node has
    /// yet to build it is that worth a round trip.
    pub async fn require_ready(&self, scope: &Scope<'_>) -> Result<(), Error> {
        let state = scope.keyspace().replica().state().current();
        for (name, index) in &self.indexes {
            if state
                .indexes
                .get(scope.namespace().id, index.id())
                .is_none_or(|it| it.stage != Stage::Built)
            {
                let of_nothing = Lookup::new(name, index, SortKeyRanges(Vec::new()), &self.prefix);
                of_nothing.read(scope, None, false, 1).await?;
            }
        }
        Ok(())
    }

    /// Whether the client may see this entry, and the key may match.
    pub fn admits(&self, candidate: &Candidate) -> bool {
        candidate.key.starts_with(&self.prefix) && (candidate.is_map || !self.only_maps)
    }

    /// The version by which a document is ordered and added up, if it matches: the latest sibling that meets every
    /// condition. In a map, each field has siblings of its own.
    pub fn select<'d>(&self, document: &'d Document) -> Option<Content<'d>> {
        let key = &document.key;
        let is_covered = self.indexes.is_empty() || self.indexes.values().any(|it| it.covers(key));
        if !(key.starts_with(&self.prefix) && is_covered) {
            return None;
        }
        let matches =
            |content: &Content| self.predicates.iter().all(|it| it.holds_for(key, content));
        let values = document.values.iter().rev().filter(|_| !self.only_maps);
        if let Some(value) = values
            .map(|it| Content::Value(Json::parse(it)))
            .find(matches)
        {
            return Some(value);
        }

        let fields = document
            .fields
            .as_ref()?
            .iter()
            .filter_map(|(name, siblings)| {
                let meets_conditions = |bytes: &&Bytes| {
                    let content = Content::Fields(vec![(name, bytes)]);
                    let mut on_field = self
                        .predicates
                        .iter()
                        .filter(|it| it.index.field() == Some(name));
                    on_field.all(|it| it.holds_for(key, &content))
                };
                Some((name, siblings.iter().rfind(meets_conditions)?))
            });
        Some(Content::Fields(fields.collect())).filter(matches)
    }
}

/// An index that a request names outside its conditions.
struct Use<'a> {
    part: &'static str,
    name: &'a str,
    /// The type to propose if it is missing.
    suggested: IndexType,
}

fn other_uses(request: &QueryRequest) -> Vec<Use<'_>> {
    let mut named = vec![("order_by", &request.order_by, IndexType::Number)];
    if let Some(Aggregate {
        sum,
        avg,
        min,
        max,
        group_by,
    }) = &request.aggregate
    {
        named.extend(
            [("sum", sum), ("avg", avg), ("min", min), ("max", max)]
                .map(|(part, name)| (part, name, IndexType::Number)),
        );
        named.push(("group_by", group_by, IndexType::String));
    }
    let uses = named.into_iter().filter_map(|(part, name, suggested)| {
        Some(Use {
            part,
            name: name.as_ref()?,
            suggested,
        })
    });
    uses.collect()
}

fn check_shape(request: &QueryRequest) -> Result<(), Error> {
    let is_paged =
        request.order_by.is_some() || request.limit.is_some() || request.cursor.is_some();
    let cause = match &request.aggregate {
        _ if request.filters.len() > MAX_CONDITIONS => format!("a query has at most {MAX_CONDITIONS} conditions"),
        Some(_) if is_paged || request.reverse || request.values => {
            "an aggregate covers all that match, and takes no `order_by`, `reverse`, `limit`, `cursor` or `values`".into()
        }
        None if request.filters.is_empty() && request.order_by.is_none() => {
            "a query needs a condition, `order_by` or `aggregate`; a scan lists all keys".into()
        }
        _ => return Ok(()),
    };
    Err(bad_request(cause))
}

fn find_index(
    scope: &Scope,
    request: &QueryRequest,
    name: &str,
    suggested: IndexType,
) -> Result<Arc<Index>, Error> {
    let Some(index) = scope.view().index(scope.namespace().id, name) else {
        let name: String = name.chars().take(64).collect();
        let (holds, namespace) = (suggested.name(), &request.namespace);
        let detail = format!(
            "there is no index `{name}`; make one with: ringkv index create {name} --path '$.{name}' --type {holds} --namespace {namespace}"
        );
        return Err(Error::new(Code::IndexNeeded, detail));
    };
    let limits = request.limits.clone().unwrap_or_default();
    match index.field() {
        Some(field) => check_field(&limits, field)?,
        None => check_has_no_families(&limits)?,
    }
    Ok(index.clone())
}

/// The type of index that a filter seems to be meant for.
fn type_for(filter: &Filter) -> IndexType {
    let bounds = [&filter.gt, &filter.gte, &filter.lt, &filter.lte]
        .into_iter()
        .flatten();
    let mut values = filter.one_of.iter().flatten().chain(bounds);
    let is_code = |text: &str| matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let is_number =
        |value: &IndexValue| number::sort_key(value.as_str()).is_some() && !is_code(value.as_str());
    match values.next() {
        _ if filter.words.is_some() => IndexType::Text,
        Some(value) if is_number(value) => IndexType::Number,
        _ => IndexType::String,
    }
}

/// A condition holds only within its index's prefix. With none, the query is about the keys that any of its indexes covers.
fn common_prefix(
    request: &QueryRequest,
    indexes: &BTreeMap<String, Arc<Index>>,
    predicates: &[Predicate],
) -> Bytes {
    fn prefix_of(index: &Arc<Index>) -> &[u8] {
        index.definition.prefix.as_bytes()
    }
    let of_all = indexes.values().map(prefix_of).reduce(|a, b| {
        let shared = std::iter::zip(a, b).take_while(|(a, b)| a == b).count();
        &a[..shared]
    });
    let prefixes = predicates
        .iter()
        .map(|it| prefix_of(&it.index))
        .chain(of_all);
    let narrowest = prefixes
        .filter(|it| it.starts_with(&request.prefix))
        .max_by_key(|it| it.len());
    narrowest.map_or_else(|| request.prefix.clone(), Bytes::copy_from_slice)
}

fn bad_request(detail: String) -> Error {
    Error::new(Code::BadRequest, detail)
}
