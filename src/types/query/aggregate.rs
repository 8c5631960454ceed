//! Visiting each match of a query once, in a fixed memory.
//!
//! If some condition has few candidates, those are checked. Otherwise it reads every key under the prefix, shard by
//! shard. That is several times faster for each key than to follow an index, and no write can move a key past it.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::documents::{Document, Documents, for_each_document};
use super::lookup::fewest_candidates;
use super::plan::Plan;
use super::totals::Groups;
use crate::config::Shard;
use crate::coordinator::MergedPage;
use crate::document::entry::Candidate;
use crate::env::Mark;
use crate::protocol::{Aggregate, Totals};
use crate::transport::ReadMode;
use crate::types::listed::read_heads;
use crate::types::scope::Scope;
use crate::version::{Address, AddressRange, Role};
use crate::{Code, Error};

/// The first look for a condition with few candidates takes this share of the most.
const FIRST_LOOK: usize = 32;
const MAX_SHARDS_AT_ONCE: usize = 64;
/// With a longer round trip, it is the link that limits a walk and not the processor.
const FAR: Duration = Duration::from_millis(5);

pub(super) async fn run(
    documents: &dyn Documents,
    plan: &Plan,
    wanted: &Aggregate,
) -> Result<Vec<Totals>, Error> {
    let mut groups = Groups::new(plan, wanted);
    let mut add_if_match = |document: Document| match plan.select(&document) {
        Some(content) => groups.add(&document.key, &content),
        None => Ok(()),
    };
    // Taken first, since one that is stored after the lookup is in neither.
    let unstored = documents.unstored();
    let outcome = match few_candidates(documents.scope(), plan).await? {
        Some(mut candidates) => {
            candidates.extend(unstored);
            candidates.retain(|it| plan.admits(it));
            for_each_document(documents, candidates, &plan.wanted, add_if_match).await
        }
        None => walk(documents, plan, &mut add_if_match).await,
    };
    outcome.map_err(|error| match error.code {
        Code::DeadlinePassed => too_slow(documents.scope(), &error.detail),
        _ => error,
    })?;
    Ok(groups.finish())
}

async fn few_candidates(scope: &Scope<'_>, plan: &Plan) -> Result<Option<Vec<Candidate>>, Error> {
    let lookups = Vec::from_iter(&plan.lookups);
    let most = scope.keyspace().replica().sizes().gathered_candidates();
    match fewest_candidates(scope, &lookups, most / FIRST_LOOK).await? {
        None => fewest_candidates(scope, &lookups, most).await,
        few => Ok(few),
    }
}

async fn walk(
    documents: &dyn Documents,
    plan: &Plan,
    visit: &mut (impl FnMut(Document) -> Result<(), Error> + Send),
) -> Result<(), Error> {
    let scope = documents.scope();
    scope.env().mark(Mark::AggregatedByWalk);
    // So many heads are in hand at a time. More would hold up other requests.
    let heads_at_once = scope.keyspace().replica().sizes().large_collection();
    let all = AddressRange::with_prefix(&Address::head(&plan.prefix), heads_at_once);
    let shards = scope.view().shards_of(scope.namespace());
    let mut unread = VecDeque::from_iter(shards.map(|(shard, _)| (shard, all.clone())));
    let is_far = unread
        .front()
        .is_some_and(|(shard, _)| scope.view().round_trip_to(*shard) > FAR);

    let mut shards_at_once = 1;
    while !unread.is_empty() {
        let ranges = Vec::from_iter(unread.drain(..shards_at_once.min(unread.len())));
        let read = |(shard, range): &(Shard, AddressRange)| {
            read_heads(
                scope,
                *shard,
                range.clone(),
                ReadMode::Values,
                scope.live_only(),
            )
        };
        let pages = try_join_all(ranges.iter().map(read)).await?;

        let heads: usize = pages.iter().map(|page| page.records.len()).sum();
        let mut maps = Vec::new();
        for ((shard, mut range), page) in ranges.into_iter().zip(pages) {
            if let Some(cut) = &page.cut {
                range.skip_past(cut);
                unread.push_front((shard, range));
            }
            visit_values(scope, page, &mut maps, visit)?;
        }
        for_each_document(documents, maps, &plan.wanted, &mut *visit).await?;

        if is_far || heads < heads_at_once / 2 {
            shards_at_once = MAX_SHARDS_AT_ONCE.min(2 * shards_at_once);
        } else if heads > heads_at_once {
            shards_at_once = shards_at_once.div_ceil(2);
        }
        if scope.env().now() > scope.deadline() {
            return Err(Error::new(Code::DeadlinePassed, "keys were left to read"));
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}

/// Visits the heads that tell all of their keys, and adds to `maps` those that may have fields.
fn visit_values(
    scope: &Scope,
    mut page: MergedPage,
    maps: &mut Vec<Candidate>,
    visit: &mut impl FnMut(Document) -> Result<(), Error>,
) -> Result<(), Error> {
    for (address, head) in std::mem::take(&mut page.records) {
        let key = address.key();
        if head.has_role(Role::Map)
            || head.has_role(Role::MapTree)
            || page.disputed(&address).has(Role::Map)
        {
            maps.push(Candidate::of_any(key));
        } else {
            visit(Document::of_head(scope, key, head)?)?;
        }
    }
    Ok(())
}

fn too_slow(scope: &Scope, cause: &str) -> Error {
    let advice = if scope.namespace().transactions {
        "a transactional namespace gives it 2 s at most, so narrow it"
    } else {
        "give it a longer `timeout`"
    };
    Error::new(
        Code::DeadlinePassed,
        format!("the aggregate did not finish in time ({cause}); {advice}"),
    )
}
