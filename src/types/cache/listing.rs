//! Lists and counts the keys of a memory namespace. A key is listed if a quorum has a value for it, and a read would hit.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::value::MemoryValue;
use super::write::empty_context;
use crate::Error;
use crate::cluster::require_level_2;
use crate::coordinator::CachedKeys;
use crate::protocol::{Item, MAX_ITEMS, Page, Selection, Type};
use crate::transport::{CacheOrder, CachePlace, CachedWrite, ReadMode};
use crate::types::key::Key;
use crate::types::pager::{MAX_PAGE_BYTES, Pager};
use crate::types::scope::Scope;
use crate::version::Address;

const READS_AT_ONCE: usize = 16;

/// Some keys, in the order of their listing.
struct Listed {
    items: Vec<Item>,
    /// The last place that they account for, if there are more.
    cut: Option<CachePlace>,
}

pub(in crate::types) async fn scan(
    scope: &Scope<'_>,
    selection: &Selection,
    mode: ReadMode,
) -> Result<Page, Error> {
    let mut pager = Pager::new(scope, &Address::head(b""), selection)?.in_slices();
    while let Some(range) = pager.next_range() {
        let Listed { items, cut } = list(scope, CacheOrder::ByKey(range), mode).await?;
        let items = BTreeMap::from_iter(items.into_iter().map(|it| (Address::head(&it.name), it)));
        pager.add_entries(items, cut.map(|it| it.address), |_, item| {
            Ok(vec![item.clone()])
        })?;
    }
    Ok(pager.finish())
}

/// The cursor is the hash at which to go on.
pub(in crate::types) async fn scan_by_hash(
    scope: &Scope<'_>,
    from: u64,
    count: usize,
) -> Result<Page, Error> {
    let order = CacheOrder::ByHash { from, limit: count };
    let Listed { items, cut } = list(scope, order, ReadMode::MetadataOnly).await?;
    let next_hash = cut.and_then(|it| it.hash.checked_add(1));
    Ok(Page {
        items,
        cursor: next_hash.map(|it| it.to_string()),
    })
}

pub(in crate::types) async fn count_keys(scope: &Scope<'_>) -> Result<u64, Error> {
    let mut count = 0;
    let mut next_hash = Some(0);
    while let Some(from) = next_hash {
        let order = CacheOrder::ByHash {
            from,
            limit: MAX_ITEMS / 10,
        };
        let Listed { items, cut } = list(scope, order, ReadMode::MetadataOnly).await?;
        count += items.len() as u64;
        next_hash = cut.and_then(|it| it.hash.checked_add(1));
    }
    Ok(count)
}

async fn list(scope: &Scope<'_>, order: CacheOrder, mode: ReadMode) -> Result<Listed, Error> {
    let coordinator = scope.coordinator();
    if scope.is_at_first_level() {
        require_level_2(
            coordinator.cluster(),
            scope.view(),
            "a scan of a memory namespace",
        )
        .await?;
    }
    let quorum = scope.read_consistency().quorum;
    let view = scope.view().clone();
    let listing = coordinator.list_cached(
        view,
        scope.namespace(),
        order.clone(),
        quorum,
        scope.deadline(),
    );
    let CachedKeys { keys, cut } = listing.await?;
    let mut keys = Vec::from_iter(keys);
    keys.sort_by(|(a, _), (b, _)| order.compare(a, b));

    let mut listed = Listed {
        items: Vec::new(),
        cut,
    };
    let mut bytes = 0;
    for group in keys.chunks(READS_AT_ONCE) {
        let reads = group
            .iter()
            .map(|(place, agreed)| item_of(scope, place, agreed.clone(), mode));
        for item in try_join_all(Vec::from_iter(reads))
            .await?
            .into_iter()
            .flatten()
        {
            bytes += item
                .entries
                .iter()
                .map(|it| it.value.bytes.len())
                .sum::<usize>();
            listed.items.push(item);
        }
        if bytes > MAX_PAGE_BYTES {
            listed.cut = group.last().map(|(place, _)| place.clone());
            break;
        }
    }
    Ok(listed)
}

async fn item_of(
    scope: &Scope<'_>,
    place: &CachePlace,
    agreed: Option<CachedWrite>,
    mode: ReadMode,
) -> Result<Option<Item>, Error> {
    let key = Key::new(scope, &place.address.key())?;
    let value = MemoryValue::new(&key);
    let entry = match agreed.filter(|_| mode == ReadMode::MetadataOnly) {
        Some(write) => value.entry(write, mode)?,
        None => value.lookup_for_listing(mode).await?,
    };
    Ok(entry.map(|entry| {
        let mut item = Item::new(place.address.key(), Type::Value);
        if mode == ReadMode::Values {
            item.entries = vec![entry];
            item.context = Some(empty_context(&key));
        }
        item
    }))
}
