//! The order of a query's answer, and reading its candidates in that order.
//!
//! An order has one or two *passes*, each of which walks entries. The documents that have nothing in the index of
//! `order_by` have no entries there either, so a second pass finds them by the conditions, and they come last.

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::lookup::{Found, Lookup};
use super::plan::Plan;
use crate::Error;
use crate::document::entry::{self, Candidate};
use crate::document::{Content, SortKeyRanges};
use crate::protocol::QueryRequest;
use crate::types::scope::Scope;

pub(super) struct Order {
    passes: Vec<Pass>,
    reverse: bool,
}

enum Pass {
    /// By the sort keys of one lookup, and then by key.
    ByValue(Lookup),
    /// Each of these lookups has one sort key, so its entries are in the order of their keys.
    ByKey(Vec<Lookup>),
}

/// A place in an order: the number of a pass, and a position. The bits of that are flipped if the order is reversed,
/// so a later rank is always greater.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(pub Vec<u8>);

/// The next candidates of a pass.
pub(super) struct Step {
    /// Every match up to here is among the candidates of this step or an earlier one.
    pub reached: Rank,
    pub candidates: Vec<Candidate>,
    pub oversized: Vec<Candidate>,
    /// The last of its entries that the client may see, and that a cursor may therefore name.
    pub last_shown: Option<Rank>,
}

impl Rank {
    pub fn start() -> Self {
        Self(vec![0])
    }

    fn pass(&self) -> u8 {
        self.0.first().copied().unwrap_or_default()
    }
}

impl Order {
    pub fn new(plan: &Plan, request: &QueryRequest) -> Self {
        let single = Vec::from_iter(
            plan.lookups
                .iter()
                .filter(|it| it.sort_keys.single().is_some())
                .cloned(),
        );
        let by_conditions = if single.is_empty() {
            plan.lookups.first().cloned().map(Pass::ByValue)
        } else {
            Some(Pass::ByKey(single))
        };

        let mut passes = Vec::from_iter(by_conditions);
        if let Some(name) = &request.order_by {
            let index = &plan.indexes[name];
            match plan.lookups.iter().find(|it| it.index == *index) {
                // All matches have the same value.
                Some(lookup) if lookup.sort_keys.single().is_some() => {}
                Some(lookup) => passes = vec![Pass::ByValue(lookup.clone())],
                None => passes.insert(
                    0,
                    Pass::ByValue(Lookup::new(name, index, SortKeyRanges::all(), &plan.prefix)),
                ),
            }
        }
        Self {
            passes,
            reverse: request.reverse,
        }
    }

    pub fn end(&self) -> Rank {
        Rank(vec![self.passes.len() as u8])
    }

    /// Whether the pass at this rank reads that lookup anyway.
    pub fn walks(&self, rank: &Rank, lookup: &Lookup) -> bool {
        let is_same =
            |it: &Lookup| it.index == lookup.index && it.sort_keys.0 == lookup.sort_keys.0;
        self.passes[usize::from(rank.pass())]
            .lookups()
            .iter()
            .any(is_same)
    }

    /// That of a match. Of several sort keys, the first in the order counts.
    pub fn rank_of(&self, key: &[u8], content: &Content) -> Option<Rank> {
        let key_part = entry::key_part(key);
        (0..).zip(&self.passes).find_map(|(number, pass)| {
            let Pass::ByValue(lookup) = pass else {
                return Some(self.rank(number, &key_part));
            };
            let mut first: Option<Vec<u8>> = None;
            lookup.index.for_each_sort_key(key, content, |sort_key| {
                let is_earlier = |first: &[u8]| (sort_key < first) != self.reverse;
                if lookup.sort_keys.contains(sort_key) && first.as_deref().is_none_or(is_earlier) {
                    first = Some(sort_key.into());
                }
            });
            Some(self.rank(
                number,
                &[&entry::sort_key_part(&first?), &key_part[..]].concat(),
            ))
        })
    }

    /// Reads about `limit` entries beyond a rank, which must lie before the end.
    pub async fn step(
        &self,
        scope: &Scope<'_>,
        plan: &Plan,
        after: &Rank,
        limit: usize,
    ) -> Result<Step, Error> {
        let pass = &self.passes[usize::from(after.pass())];
        let reads = pass
            .lookups()
            .iter()
            .map(|it| self.step_by(scope, pass, it, after, limit));
        let mut steps = try_join_all(reads).await?;

        // A match has an entry in each lookup. So the sparsest leads, and the others thin it out as far as they have come.
        steps.sort_by(|a, b| a.reached.cmp(&b.reached));
        let leader = steps.pop().expect("a pass has a lookup");
        let is_in_all = |rank: &Rank| {
            let mut covering = steps.iter().filter(|other| *rank <= other.reached);
            covering.all(|other| {
                other
                    .entries
                    .binary_search_by(|(it, _)| it.cmp(rank))
                    .is_ok()
            })
        };
        let mut admitted = leader.entries;
        admitted.retain(|(_, candidate)| plan.admits(candidate));
        Ok(Step {
            last_shown: if plan.is_limited {
                admitted.last().map(|(rank, _)| rank.clone())
            } else {
                Some(leader.reached.clone())
            },
            candidates: admitted
                .into_iter()
                .filter(|(rank, _)| is_in_all(rank))
                .map(|(_, it)| it)
                .collect(),
            oversized: steps
                .iter()
                .flat_map(|it| it.oversized.clone())
                .chain(leader.oversized)
                .collect(),
            reached: leader.reached,
        })
    }

    async fn step_by(
        &self,
        scope: &Scope<'_>,
        pass: &Pass,
        lookup: &Lookup,
        after: &Rank,
        limit: usize,
    ) -> Result<Ranked, Error> {
        // What the positions of its entries have, and those of ranks lack.
        let shared = match (pass, lookup.sort_keys.single()) {
            (Pass::ByKey(_), Some(sort_key)) => entry::sort_key_part(sort_key),
            _ => Vec::new(),
        };
        let position = after.0.get(1..).filter(|it| !it.is_empty());
        let position =
            position.map(|it| Vec::from_iter(shared.iter().copied().chain(self.oriented(it))));
        let Found {
            candidates,
            cut,
            oversized,
        } = lookup
            .read(scope, position.as_deref(), self.reverse, limit)
            .await?;

        let number = after.pass();
        let rank_at =
            |position: Bytes| self.rank(number, position.get(shared.len()..).unwrap_or_default());
        Ok(Ranked {
            entries: candidates
                .into_iter()
                .map(|(position, it)| (rank_at(position), it))
                .collect(),
            reached: cut.map_or(Rank(vec![number + 1]), rank_at),
            oversized,
        })
    }

    fn rank(&self, pass: u8, position: &[u8]) -> Rank {
        Rank([pass].into_iter().chain(self.oriented(position)).collect())
    }

    fn oriented<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = u8> + use<'a> {
        let mask = if self.reverse { u8::MAX } else { 0 };
        bytes.iter().map(move |byte| byte ^ mask)
    }
}

/// What one lookup has found, by rank.
struct Ranked {
    entries: Vec<(Rank, Candidate)>,
    reached: Rank,
    oversized: Vec<Candidate>,
}

impl Pass {
    fn lookups(&self) -> &[Lookup] {
        match self {
            Self::ByValue(lookup) => std::slice::from_ref(lookup),
            Self::ByKey(lookups) => lookups,
        }
    }
}
