//! How far a namespace's indexes are built, and how many documents each leaves out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::documents::{Document, Replicas, Wanted, for_each_document};
use super::lookup::Lookup;
use crate::Error;
use crate::document::{Content, Index, Json};
use crate::protocol::IndexStatus;
use crate::types::scope::Scope;

/// After so long, a count of unindexed keys is given as it stands.
const COUNTING_TIME: Duration = Duration::from_millis(500);

struct Unindexed {
    count: u64,
    has_more: bool,
}

/// Of the index with this name, or of all.
pub async fn index_statuses(
    scope: &Scope<'_>,
    only: Option<&str>,
    counts_unindexed: bool,
) -> Result<BTreeMap<String, IndexStatus>, Error> {
    let (view, namespace) = (scope.view(), scope.namespace());
    if let Some(name) = only {
        view.find_index(namespace.id, name)?;
    }
    let Some(indexes) = view.indexes.get(&namespace.id) else {
        return Ok(BTreeMap::new());
    };
    let builds = &scope.coordinator().index_builds(view, namespace.id).await;
    let partitions = view.ring.partitions();

    let status_of = async |(name, index): (&String, &Arc<Index>)| {
        let built_by = |node| {
            builds
                .get(&node)
                .and_then(|it| it.get(&index.id()))
                .copied()
                .unwrap_or(0)
        };
        let built: u64 = builds.keys().map(|&node| u64::from(built_by(node))).sum();
        let total = builds.len() as u64 * u64::from(partitions);
        let has_built = |node| built_by(node) == partitions;
        let quorum = scope.read_consistency().quorum;
        let ready = built == total
            && view
                .shards_of(namespace)
                .all(|(_, replicas)| view.meets(replicas, quorum, has_built));
        let mut unindexed = None;
        if ready && counts_unindexed {
            unindexed = count_unindexed(scope, name, index).await.ok();
        }
        let status = IndexStatus {
            definition: index.definition.clone(),
            ready,
            progress: built as f64 / total as f64,
            more_unindexed: unindexed.as_ref().is_some_and(|it| it.has_more),
            unindexed: unindexed.map(|it| it.count),
        };
        (name.clone(), status)
    };
    let mut statuses = Vec::new();
    for named in indexes
        .iter()
        .filter(|(name, _)| only.is_none_or(|it| it == *name))
    {
        statuses.push(status_of(named));
    }
    Ok(join_all(statuses).await.into_iter().collect())
}

async fn count_unindexed(
    scope: &Scope<'_>,
    name: &str,
    index: &Arc<Index>,
) -> Result<Unindexed, Error> {
    let lookup = Lookup::of_unindexed(name, index);
    let wanted = Wanted {
        fields: Vec::from_iter(index.field().map(Bytes::copy_from_slice)),
        every_map: false,
    };
    let limit = scope.keyspace().replica().sizes().chunk();
    let until = scope.env().now() + COUNTING_TIME;
    let mut count = 0;
    let mut after = None;
    loop {
        let found = lookup.read(scope, after.as_deref(), false, limit).await?;
        let candidates = found.candidates.into_iter().map(|(_, it)| it).collect();
        let count_if_unindexed = |document: Document| {
            // A count is not worth the sequencer's time, so there the entry is believed.
            count += u64::from(document.is_map_in_trees(scope) || is_unindexed(index, &document));
            Ok(())
        };
        for_each_document(&Replicas(scope), candidates, &wanted, count_if_unindexed).await?;
        after = found.cut;
        if after.is_none() || scope.env().now() > until {
            return Ok(Unindexed {
                count,
                has_more: after.is_some(),
            });
        }
    }
}

fn is_unindexed(index: &Index, document: &Document) -> bool {
    let values = document
        .values
        .iter()
        .map(|it| Content::Value(Json::parse(it)));
    let fields = document.fields.iter().flatten();
    let siblings = fields.flat_map(|(name, siblings)| siblings.iter().map(move |it| (name, it)));
    let mut contents = values.chain([Content::Fields(siblings.collect())]);
    contents.any(|content| !index.for_each_sort_key(&document.key, &content, |_| {}))
}
