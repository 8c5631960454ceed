//! Filling one page of a query's answer.
//!
//! There are two ways. To walk the entries in the order of the answer is cheap if many of them match. To check all
//! candidates of one condition and sort those is cheap if it has few. Nobody keeps statistics, so a page tries both:
//! it guesses from the matches so far how long the walk will be, and whenever that guess has doubled, it asks whether
//! some condition has fewer candidates.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::documents::{Documents, for_each_document};
use super::lookup::fewest_candidates;
use super::order::{Order, Rank};
use super::plan::Plan;
use super::shortlist::Shortlist;
use crate::document::Content;
use crate::document::entry::Candidate;
use crate::env::Mark;
use crate::protocol::{Page, QueryRequest, Type};
use crate::transport::ReadMode;
use crate::types::cursor;
use crate::types::pager::{bad_cursor, checked_limit};
use crate::version::Address;
use crate::{Code, Error};

pub(super) async fn fill(
    documents: &dyn Documents,
    plan: &Plan,
    request: &QueryRequest,
) -> Result<Page, Error> {
    let limit = checked_limit(request.limit)?;
    let binding = binding_of(documents, plan, request);
    let after = match &request.cursor {
        Some(cursor) => Rank(cursor::decode_any_length(cursor, binding).ok_or_else(bad_cursor)?),
        None => Rank::start(),
    };
    let mut search = Search {
        documents,
        plan,
        order: Order::new(plan, request),
        mode: if request.values {
            ReadMode::Values
        } else {
            ReadMode::MetadataOnly
        },
        shortlist: Shortlist::new(limit),
        after,
    };

    let reached = search.run(limit).await?;
    let last = search
        .shortlist
        .last_if_full()
        .map_or(&reached, |it| it.min(&reached))
        .clone();
    Ok(Page {
        cursor: (last < search.order.end()).then(|| cursor::encode(&last.0, binding)),
        items: search.shortlist.into_items(&last),
    })
}

struct Search<'a> {
    documents: &'a dyn Documents,
    plan: &'a Plan,
    order: Order,
    mode: ReadMode,
    shortlist: Shortlist,
    /// Where the previous page has ended.
    after: Rank,
}

impl Search<'_> {
    /// Returns the rank up to which no match is missing from the shortlist, unless that is full.
    async fn run(&mut self, limit: usize) -> Result<Rank, Error> {
        let (scope, plan) = (self.documents.scope(), self.plan);
        let sizes = scope.keyspace().replica().sizes();
        let timeout = scope.deadline() - scope.began();
        let elapsed = || scope.env().now() - scope.began();
        self.check(self.documents.unstored()).await?;

        let mut reached = self.after.clone();
        let mut checked_oversized = BTreeSet::new();
        let mut walked = 0;
        let mut next_try = 0;
        while reached < self.order.end() {
            // One more than fits shows whether there is another page.
            let work = entries_left(walked, self.shortlist.count(), limit + 1);
            if work >= next_try && elapsed() < timeout / 5 {
                let others = Vec::from_iter(
                    plan.lookups
                        .iter()
                        .filter(|it| !self.order.walks(&reached, it)),
                );
                let most = sizes.gathered_candidates().min(work + limit);
                if let Some(candidates) = fewest_candidates(scope, &others, most).await? {
                    scope.env().mark(Mark::CandidatesSorted);
                    self.check(candidates).await?;
                    return Ok(self.order.end());
                }
                next_try = if most < work + limit {
                    usize::MAX
                } else {
                    2 * work
                };
            }

            let entries = work.min(sizes.chunk());
            let mut step = self.order.step(scope, plan, &reached, entries).await?;
            step.oversized
                .retain(|it| checked_oversized.insert((it.key.clone(), it.is_map)));
            step.candidates.append(&mut step.oversized);
            self.check(step.candidates).await?;
            walked += entries;
            reached = step.reached;

            if self
                .shortlist
                .last_if_full()
                .is_some_and(|last| *last <= reached)
            {
                break;
            }
            // A short page is better than none.
            if elapsed() > timeout / 2
                && reached < self.order.end()
                && let Some(rank) = step.last_shown
            {
                return Ok(rank);
            }
            if elapsed() > timeout && reached < self.order.end() {
                let detail =
                    "until its deadline, the query has passed only keys that the token may not see";
                return Err(Error::new(Code::DeadlinePassed, detail));
            }
        }
        Ok(reached)
    }

    async fn check(&mut self, mut candidates: Vec<Candidate>) -> Result<(), Error> {
        let scope = self.documents.scope();
        candidates.retain(|it| self.plan.admits(it) && !self.shortlist.has(&it.key));
        let add_if_match = |document| {
            let Some(content) = self.plan.select(&document) else {
                scope.env().mark(Mark::CandidateRejected);
                return Ok(());
            };
            let holds = match content {
                Content::Value(_) => Type::Value,
                Content::Fields(_) => Type::Map,
            };
            if let Some(rank) = self
                .order
                .rank_of(&document.key, &content)
                .filter(|it| *it > self.after)
            {
                self.shortlist
                    .add(rank, document.item(scope, holds, self.mode)?);
            }
            Ok(())
        };
        for_each_document(self.documents, candidates, &self.plan.wanted, add_if_match).await
    }
}

/// How many more entries a walk needs for `wanted` matches, if they go on as they have come.
fn entries_left(walked: usize, found: usize, wanted: usize) -> usize {
    match ((wanted - found) * walked).checked_div(found) {
        // The steps grow even if the matches have ended just short of a page.
        Some(expected) => expected.max(walked / 4).max(wanted - found),
        None => walked.max(wanted),
    }
}

/// Ties a cursor to all that decides the matches and their order.
fn binding_of(documents: &dyn Documents, plan: &Plan, request: &QueryRequest) -> u64 {
    let ids = Vec::from_iter(plan.indexes.values().map(|it| it.id()));
    let query = (
        ids,
        request.sorted_filters(),
        &request.prefix,
        &request.order_by,
        request.reverse,
    );
    let encoded = rmp_serde::to_vec(&query).expect("a query encodes into memory");
    xxh3_64_with_seed(&encoded, documents.scope().binding(&Address::head(b"")))
}
