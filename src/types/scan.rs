//! Lists a namespace's keys in byte order.

use super::cache::listing;
use super::conflicts::context_of_value;
use super::history::versions::listed_entry;
use super::listed::ListedHeaders;
use super::pager::Pager;
use super::scope::Scope;
use crate::Error;
use crate::protocol::{Item, Page, Selection, Type};
use crate::transport::ReadMode;
use crate::version::{Address, Header, Record, Role};

/// One page of the selected keys, from the whole ring.
pub async fn scan(scope: &Scope<'_>, selection: &Selection) -> Result<Page, Error> {
    let mode = if selection.values {
        ReadMode::Values
    } else {
        ReadMode::MetadataOnly
    };

    if scope.is_in_memory() {
        return Box::pin(listing::scan(scope, selection, mode)).await;
    }

    let mut pager = Pager::new(scope, &Address::head(b""), selection)?.in_slices();
    let half_time = scope.began() + (scope.deadline() - scope.began()) / 2;
    while let Some(range) = pager.next_range() {
        let scanning = scope.coordinator().scan(
            scope.view().clone(),
            scope.namespace(),
            &range,
            mode,
            scope.read_consistency().quorum,
            scope.deadline(),
        );
        let mut heads = scanning.await?;
        scope.lay_over(&mut heads, &range, None);
        scope.require_time_for(heads.records.values())?;
        let headers = ListedHeaders::of(scope, &mut heads).await?;
        pager.add(heads, |address, head| {
            items_of(scope, address, head, &headers.get(address, head), mode)
        })?;
        // A short page is better than none.
        if scope.env().now() > half_time {
            break;
        }
    }
    Ok(pager.finish())
}

/// One item for each type that the key has.
pub(super) fn items_of(
    scope: &Scope,
    address: &Address,
    head: &Record,
    header: &Header,
    mode: ReadMode,
) -> Result<Vec<Item>, Error> {
    let mut items = Vec::with_capacity(header.types.len());
    for &role in &header.types {
        let mut item = Item::new(address.key(), Type::of(role));
        if mode == ReadMode::Values && role == Role::Value {
            item.entries = scope
                .visible_values(head, 0)
                .map(|version| listed_entry(scope, version, None))
                .collect::<Result<_, _>>()?;
            let context = context_of_value(scope, head, header);
            item.context = Some(scope.encode_context(address, &context));
        }
        items.push(item);
    }
    Ok(items)
}
