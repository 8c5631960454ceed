//! The search for a linear order of one key's requests.
//!
//! It looks, depth first, for an order that respects real time, and in which a sequential [`Model`]
//! gives every answer that the clients got. A write with an unknown outcome may come anywhere after
//! it began, or nowhere.
//!
//! An optimistic read has its place in the same order, so it must show exactly one state of the
//! key, with every write that was acknowledged before it. But it may see a write that is under way,
//! which a later one then misses. So two optimistic reads need not keep their order in real time.

use std::collections::BTreeSet;

/// A search that has tried so many states gives up, and its run fails.
const MAX_TRIED: usize = 10_000_000;

/// A request, as the search sees it.
pub struct Call {
    pub role: Role,
    pub began: u64,
    /// `None` if its outcome is unknown.
    pub ended: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Write,
    Read,
    OptimisticRead,
}

/// What a key would do if it took one request at a time.
pub trait Model {
    /// The default is that of a key which was never written.
    type State: Clone + Default + Ord;

    /// The states that the call at this index can leave, given its answer. There are none if it
    /// cannot come next. It takes effect before the answered call at `before` has ended.
    fn step(&self, state: &Self::State, call: usize, before: usize) -> Vec<Self::State>;
}

/// The index of a call whose answer no order explains, if there is one.
pub fn unexplained<M: Model>(model: &M, calls: &[Call]) -> Option<usize> {
    let mut search = Search {
        model,
        calls,
        tried: BTreeSet::new(),
        furthest: 0,
    };
    let is_explained = search.can_finish(vec![false; calls.len()], M::State::default());
    (!is_explained).then_some(search.furthest)
}

struct Search<'a, M: Model> {
    model: &'a M,
    calls: &'a [Call],
    /// Each set of placed calls that has been tried, with the state that it led to.
    tried: BTreeSet<(Vec<bool>, M::State)>,
    /// The latest call that the search had to place next. If no order exists, it is to blame.
    furthest: usize,
}

impl<M: Model> Search<'_, M> {
    /// Whether the calls that are not yet `placed` can follow in some order, from this state.
    fn can_finish(&mut self, mut placed: Vec<bool>, state: M::State) -> bool {
        // A read changes nothing, so no order is lost by placing it as early as it fits.
        while let Some(read) = self.fitting_read(&placed, &state) {
            placed[read] = true;
        }
        let Some((deadline, due)) = self.first_to_end(&placed, |_| true) else {
            return true;
        };
        if self.tried.len() >= MAX_TRIED || !self.tried.insert((placed.clone(), state.clone())) {
            return false;
        }
        self.furthest = self.furthest.max(due);

        let mut writes: Vec<_> = (0..placed.len())
            .filter(|&at| !placed[at] && self.calls[at].role == Role::Write)
            .filter(|&at| self.calls[at].began < deadline)
            .collect();
        // Those with an answer come first, as they rule out more.
        writes.sort_by_key(|&at| self.calls[at].ended.unwrap_or(u64::MAX));

        for at in writes {
            for next in self.model.step(&state, at, due) {
                // To place an unanswered call that changes nothing is the same as to leave it out.
                if self.calls[at].ended.is_none() && next == state {
                    continue;
                }
                let mut placed = placed.clone();
                placed[at] = true;
                if self.can_finish(placed, next) {
                    return true;
                }
            }
        }
        false
    }

    /// A read that can come next, and whose answer the state explains.
    fn fitting_read(&self, placed: &[bool], state: &M::State) -> Option<usize> {
        let deadline = |counts: fn(&Call) -> bool| {
            let first = self.first_to_end(placed, counts);
            first.map_or(u64::MAX, |(ended, _)| ended)
        };
        let for_reads = deadline(|_| true);
        let for_optimistic_reads = deadline(|call| call.role != Role::OptimisticRead);

        (0..placed.len()).filter(|&at| !placed[at]).find(|&at| {
            let call = &self.calls[at];
            let may_be_next = match call.role {
                Role::Write => false,
                Role::Read => call.began < for_reads,
                Role::OptimisticRead => call.began < for_optimistic_reads,
            };
            may_be_next && !self.model.step(state, at, at).is_empty()
        })
    }

    /// The end and the index of the first to end, of the answered calls that remain and count.
    /// Whichever call comes next must have begun before then.
    fn first_to_end(&self, placed: &[bool], counts: fn(&Call) -> bool) -> Option<(u64, usize)> {
        (0..placed.len())
            .filter(|&at| !placed[at] && counts(&self.calls[at]))
            .filter_map(|at| Some((self.calls[at].ended?, at)))
            .min()
    }
}
