//! A local search for the owners with the lowest cost.
//!
//! Each step draws a few reassignments of one partition, and makes the cheapest unless it raises
//! the cost. The search runs in stages. At first the penalty for a load outside its tolerance is
//! too low to pay for sending a copy to an old member, so the search does what it can without. Only
//! while some load stays outside its tolerance does a stage with a higher penalty follow.

use super::candidate::{Candidate, MOVE_COST, Reassignment};
use super::rng::FixedRng;

/// The penalty for each copy outside a tolerance, stage by stage.
const PENALTIES: [i64; 3] = [MOVE_COST / 2, MOVE_COST * 3 / 2, MOVE_COST * 16];

/// How many random reassignments compete in one step.
const DRAWS_PER_STEP: usize = 8;

/// How many members an overload may be passed through in search of one with room.
const MAX_CHAIN_LENGTH: usize = 8;

/// Ends a stage that is still finding small gains, as when weights can barely be met.
const MAX_WORK_PER_PARTITION: usize = 600;

pub struct Search<'a> {
    candidate: Candidate<'a>,
    /// Each partition's owner in the old ring, if that is still a member.
    old_owners: Vec<Option<usize>>,
    /// Partitions that have changed owner. Reassigning one again often moves nothing more.
    changed: Vec<usize>,
    rng: FixedRng,
}

/// The partitions from which the one to reassign is drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pool {
    Changed,
    All,
}

impl<'a> Search<'a> {
    pub fn new(candidate: Candidate<'a>, old_owners: Vec<Option<usize>>, rng: FixedRng) -> Self {
        let changed = (0..old_owners.len())
            .filter(|&partition| old_owners[partition] != Some(candidate.owners()[partition]))
            .collect();
        Self {
            candidate,
            old_owners,
            changed,
            rng,
        }
    }

    /// Returns the owner of each partition.
    pub fn run(mut self) -> Vec<usize> {
        for penalty in PENALTIES {
            self.candidate.set_penalty(penalty);
            self.lower_cost();
            if self.candidate.is_balanced() {
                break;
            }
        }
        self.pass_on_overloads()
    }

    /// One stage: takes steps until many in a row have failed to lower the cost.
    fn lower_cost(&mut self) {
        let work_limit = self.work_limit();
        let mut steps_left = self.steps_before_giving_up();
        while steps_left > 0 && self.candidate.work_done() < work_limit {
            steps_left -= 1;
            let cheapest = (0..DRAWS_PER_STEP).filter_map(|_| self.draw()).min();
            // A reassignment that gains nothing may open the way for one that does.
            let Some(step) = cheapest.filter(|step| step.cost <= 0) else {
                continue;
            };

            if Some(self.candidate.owners()[step.partition]) == self.old_owners[step.partition] {
                self.changed.push(step.partition);
            }
            self.candidate.reassign(step.partition, step.new_owner);
            if step.cost < 0 {
                steps_left = self.steps_before_giving_up();
            }
        }
    }

    /// Gets out of the dead end in which no neighbour of an overloaded member has room.
    ///
    /// The member makes its cheapest reassignment even at a loss, and so does whoever is overloaded
    /// next. Returns the owners as they were when the total overload last fell, so that a chain
    /// which leads nowhere moves nothing.
    fn pass_on_overloads(mut self) -> Vec<usize> {
        let work_limit = self.work_limit();
        let mut least_overload = self.candidate.total_overload();
        let mut best_owners = self.candidate.owners().to_vec();
        // The partitions reassigned since the overload last fell.
        let mut chain = Vec::new();

        while chain.len() < MAX_CHAIN_LENGTH {
            let overloaded: Vec<usize> = (0..self.candidate.member_count())
                .filter(|&member| self.candidate.overload(member) > 0)
                .collect();
            if overloaded.is_empty() {
                break;
            }
            let owner = self.rng.pick(&overloaded);
            let Some(step) = self.cheapest_from(owner, &chain, work_limit) else {
                break;
            };
            self.candidate.reassign(step.partition, step.new_owner);
            chain.push(step.partition);

            let overload = self.candidate.total_overload();
            if overload < least_overload {
                least_overload = overload;
                best_owners = self.candidate.owners().to_vec();
                chain.clear();
            }
        }
        best_owners
    }

    /// The cheapest way for `owner` to give away any of its partitions but the `excluded` ones.
    fn cheapest_from(
        &mut self,
        owner: usize,
        excluded: &[usize],
        work_limit: usize,
    ) -> Option<Reassignment> {
        let candidate = &mut self.candidate;
        let mut cheapest_by_partition = Vec::new();
        for partition in 0..self.old_owners.len() {
            let is_eligible =
                candidate.owners()[partition] == owner && !excluded.contains(&partition);
            if is_eligible && candidate.work_done() < work_limit {
                let options = (0..candidate.member_count())
                    .filter_map(|new_owner| candidate.evaluate(partition, new_owner));
                cheapest_by_partition.extend(options.min());
            }
        }
        cheapest_by_partition.into_iter().min()
    }

    /// A random reassignment, which is likely to go from a member with too much to one with too
    /// little.
    fn draw(&mut self) -> Option<Reassignment> {
        let pool = if !self.changed.is_empty() && self.rng.below(2) == 0 {
            Pool::Changed
        } else {
            Pool::All
        };
        let partition = self.draw_partition(pool)?;
        let new_owner = self.draw_new_owner(partition, pool)?;
        self.candidate.evaluate(partition, new_owner)
    }

    /// Of a few random partitions, the one whose owner is under the most pressure.
    fn draw_partition(&mut self, pool: Pool) -> Option<usize> {
        let candidate = &self.candidate;
        let draws = match pool {
            Pool::Changed => 2,
            Pool::All => 1 + self.rng.below(1 + candidate.member_count() / 3),
        };
        (0..draws)
            .map(|_| match pool {
                Pool::Changed => self.rng.pick(&self.changed),
                Pool::All => self.rng.below(self.old_owners.len()),
            })
            .max_by_key(|&partition| candidate.pressure(candidate.owners()[partition]))
    }

    fn draw_new_owner(&mut self, partition: usize, pool: Pool) -> Option<usize> {
        let owners = self.candidate.owners();
        let members = self.candidate.member_count();
        match (self.rng.below(8), self.old_owners[partition]) {
            // Its old owner, which takes a move back.
            (0, Some(old_owner)) if pool == Pool::Changed => Some(old_owner),
            // The owner of a partition up to two away. It gains a copy or two, where any other
            // gains N.
            (0..=2, _) => {
                let nearby = partition + owners.len() + self.rng.below(5) - 2;
                Some(owners[nearby % owners.len()])
            }
            // The owner of a changed partition. That is most often a joiner, whose copies are free.
            (3, _) if !self.changed.is_empty() => Some(owners[self.rng.pick(&self.changed)]),
            // Of a few random members, the one under the least pressure.
            _ => (0..=members / 8)
                .map(|_| self.rng.below(members))
                .min_by_key(|&member| self.candidate.pressure(member)),
        }
    }

    /// The count of work at which a stage that starts here must end.
    fn work_limit(&self) -> usize {
        self.candidate.work_done() + self.old_owners.len() * MAX_WORK_PER_PARTITION
    }

    /// A stage tries much longer while some load is outside its tolerance.
    fn steps_before_giving_up(&self) -> usize {
        let steps = (self.old_owners.len() * self.candidate.member_count()).isqrt() / 4 + 1;
        if self.candidate.is_balanced() {
            steps
        } else {
            steps * 8
        }
    }
}
