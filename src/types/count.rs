//! How many elements a map or set has, and how many keys a namespace.
//!
//! The replicas keep these counts, so only the leaves in which they differ are read.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::existence::is_over;
use super::key::Key;
use super::listed::{ListedHeaders, read_heads};
use super::scope::Scope;
use crate::config::Shard;
use crate::coordinator::MergedPage;
use crate::env::Mark;
use crate::protocol::{MAX_ITEMS, Type};
use crate::transport::{LiveOnly, ReadMode};
use crate::version::{Address, AddressRange, Header};
use crate::{Code, Error};

const SHARDS_AT_ONCE: usize = 32;

pub async fn count_elements(key: &Key<'_>, of: Type) -> Result<u64, Error> {
    let scope = key.scope();
    let role = of.role();
    let prefix = key.element_prefix(role);

    // A small collection is read, which shows it as of one moment.
    let first = AddressRange::with_prefix(&prefix, scope.large_collection());
    let mut page = key
        .read_head_and_range(first, ReadMode::MetadataOnly)
        .await?;
    let disputed = page.disputed(key.head());
    let head = page.take(key.head());
    let mut header = scope.header(&head);
    key.check_type(&mut header, disputed, role).await?;
    if page.cut.is_none() || is_over(scope, &head, disputed, role) {
        return Ok(visible_elements(scope, &page, &header, u64::MAX));
    }

    let (mut count, differing) = ask_replicas(scope, key.shard(), &prefix).await?;
    let mut pages = key.pages_of(&prefix, only_leaves(scope, differing));
    while differing != 0
        && let Some(page) = pages.next().await?
    {
        count += visible_elements(scope, &page, &header, differing);
    }
    Ok(count)
}

pub async fn count_keys(scope: &Scope<'_>) -> Result<u64, Error> {
    if scope.is_in_memory() {
        return Box::pin(super::cache::listing::count_keys(scope)).await;
    }
    if !can_ask_replicas(scope) {
        return Err(Error::new(
            Code::Unavailable,
            "the replicas keep no counts yet",
        ));
    }
    let quorum = scope.read_consistency().quorum;
    let counting = scope.coordinator().count_keys(
        scope.view().clone(),
        scope.namespace(),
        scope.now(),
        quorum,
        scope.deadline(),
    );
    let counted = counting.await?;

    let rest = Vec::from_iter(
        counted
            .differing
            .into_iter()
            .map(|shard| count_keys_in(scope, shard)),
    );
    let rest: Vec<u64> = stream::iter(rest)
        .buffer_unordered(SHARDS_AT_ONCE)
        .try_collect()
        .await?;
    Ok(counted.agreed + rest.into_iter().sum::<u64>())
}

async fn count_keys_in(scope: &Scope<'_>, shard: Shard) -> Result<u64, Error> {
    let prefix = Address::head(b"");
    let (mut count, differing) = ask_replicas(scope, shard, &prefix).await?;
    let mut rest = (differing != 0).then(|| AddressRange::with_prefix(&prefix, MAX_ITEMS));
    while let Some(mut range) = rest {
        let mut heads = read_heads(
            scope,
            shard,
            range.clone(),
            ReadMode::MetadataOnly,
            only_leaves(scope, differing),
        )
        .await?;
        heads.records.retain(|address, _| is_in(differing, address));
        let headers = ListedHeaders::of(scope, &mut heads).await?;
        let exists =
            |(address, head): &(&Address, &_)| !headers.get(address, head).types.is_empty();
        count += heads.records.iter().filter(exists).count() as u64;
        rest = heads.cut.map(|cut| {
            range.skip_past(&cut);
            range
        });
    }
    Ok(count)
}

/// Returns the count of the leaves on which they agree, and the other leaves.
async fn ask_replicas(
    scope: &Scope<'_>,
    shard: Shard,
    prefix: &Address,
) -> Result<(u64, u64), Error> {
    if !can_ask_replicas(scope) {
        return Ok((0, u64::MAX));
    }
    let counting = scope.coordinator().count(
        scope.view(),
        shard,
        prefix,
        scope.now(),
        scope.read_consistency(),
        scope.deadline(),
    );
    let counted = counting.await?;
    if counted.differing != 0 {
        scope.env().mark(Mark::CountedByReading);
    }
    Ok((counted.agreed, counted.differing))
}

fn can_ask_replicas(scope: &Scope) -> bool {
    !scope.is_at_first_level() && scope.now().is_known()
}

fn only_leaves(scope: &Scope, leaves: u64) -> Option<LiveOnly> {
    scope
        .live_only()
        .map(|filter| LiveOnly { leaves, ..filter })
}

/// A read may bring records from other leaves than it has asked for.
fn visible_elements(scope: &Scope, page: &MergedPage, header: &Header, leaves: u64) -> u64 {
    let records = page
        .records
        .iter()
        .filter(|(address, _)| is_in(leaves, address));
    records
        .filter(|(_, it)| scope.has_visible_value(it, header.oldest_generation))
        .count() as u64
}

fn is_in(leaves: u64, address: &Address) -> bool {
    leaves >> address.leaf() & 1 == 1
}
