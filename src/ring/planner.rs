//! Chooses the owners for a new set of seats.
//!
//! Even numbers of owned partitions do not give even loads: a node also holds copies of the partitions
//! before its own, and how many depends on its neighbours and their zones. So the planner searches. It
//! starts from the old owners, and again and again draws a few hand-overs of one partition, and makes the
//! one that lowers the [`Draft`]'s cost most. Sending a copy to an old member is dear, so at first the
//! search makes do without. Only while some load stays out of tolerance does the fine for that go up.
//!
//! The search uses integers and a fixed sequence of draws, and counts work in place of time, so every
//! machine finds the same ring. It finds a good ring, not the best one.

use xxhash_rust::xxh3::xxh3_64;

use super::draft::{Draft, MOVE_PRICE};
use super::{Ring, RingMember, ring_member};

/// The fine for each copy out of tolerance, stage by stage.
const FINES: [i64; 3] = [MOVE_PRICE / 2, MOVE_PRICE * 3 / 2, MOVE_PRICE * 16];

/// How many seats an overload may be passed through in search of one with room.
const DETOUR: usize = 8;

/// How many hand-overs compete in one step.
const PROPOSALS: usize = 8;

/// Ends a stage that is still finding small gains, as when weights can barely be met.
const WORK_PER_PARTITION: usize = 600;

/// The owner of each partition, as an index into `seats`.
pub(super) fn plan(from: &Ring, seats: &[RingMember], n: usize) -> Vec<usize> {
    let index = |p| {
        seats
            .binary_search_by_key(&from.replicas(p, 1)[0], |seat| seat.node)
            .ok()
    };
    let old: Vec<Option<usize>> = from.each_partition().map(index).collect();
    let mut dice = SplitMix(0);
    let mut owners = inherit(&old);
    seat_everyone(&mut owners, &ring_member::zones(seats), &mut dice);
    if owners.len() <= seats.len() || seats.len() == 1 {
        return owners;
    }

    let changed = (0..old.len())
        .filter(|&p| old[p] != Some(owners[p]))
        .collect();
    let draft = Draft::new(from, seats, owners, n);
    let mut search = Search {
        draft,
        old,
        changed,
        seats: seats.len(),
        dice,
    };
    for fine in FINES {
        search.descend(fine);
        if search.draft.is_balanced() {
            break;
        }
    }
    search.pass_on_overloads()
}

/// Gives each partition of a leaver to the next owner clockwise, which moves the leaver's copies only.
fn inherit(old: &[Option<usize>]) -> Vec<usize> {
    let mut heir = old.iter().find_map(|&owner| owner).unwrap_or(0);
    let mut owners = vec![0; old.len()];
    for (owner, old) in owners.iter_mut().zip(old).rev() {
        heir = old.unwrap_or(heir);
        *owner = heir;
    }
    owners
}

/// Gives every seat a partition, because a preference list spreads only over the zones of owners. If there
/// are too few, as many zones as possible get one.
fn seat_everyone(owners: &mut [usize], zones: &[usize], dice: &mut SplitMix) {
    let (mut by_seat, mut by_zone) = (vec![0; zones.len()], vec![0; zones.len()]);
    for &owner in owners.iter() {
        by_seat[owner] += 1;
        by_zone[zones[owner]] += 1;
    }
    for (taker, &zone) in zones.iter().enumerate() {
        if by_seat[taker] > 0 {
            continue;
        }
        let start = dice.below(owners.len());
        let mut walk = (start..owners.len()).chain(0..start);
        let spare = walk.clone().find(|&p| by_seat[owners[p]] > 1);
        let spare =
            spare.or_else(|| walk.find(|&p| by_zone[zone] == 0 && by_zone[zones[owners[p]]] > 1));
        let Some(partition) = spare else { continue };
        let giver = std::mem::replace(&mut owners[partition], taker);
        by_seat[giver] -= 1;
        by_zone[zones[giver]] -= 1;
        by_seat[taker] += 1;
        by_zone[zone] += 1;
    }
}

struct Search<'a> {
    draft: Draft<'a>,
    /// Each partition's owner in the old ring, if it stays.
    old: Vec<Option<usize>>,
    /// Partitions that have changed hands. Handing one on again often moves nothing more.
    changed: Vec<usize>,
    seats: usize,
    dice: SplitMix,
}

impl Search<'_> {
    /// Lowers the cost until many steps in a row have failed to.
    fn descend(&mut self, fine: i64) {
        self.draft.fine = fine;
        let limit = self.draft.work + self.old.len() * WORK_PER_PARTITION;
        let steps = (self.old.len() * self.seats).isqrt() / 4 + 1;
        let allowance = |draft: &Draft| {
            if draft.is_balanced() {
                steps
            } else {
                steps * 8
            }
        };
        let mut steps_left = allowance(&self.draft);
        while steps_left > 0 && self.draft.work < limit {
            steps_left -= 1;
            let best = (0..PROPOSALS).filter_map(|_| self.propose()).min();
            // A hand-over that gains nothing may open the way for one that does.
            let Some((cost @ ..=0, partition, taker)) = best else {
                continue;
            };
            if Some(self.draft.owners()[partition]) == self.old[partition] {
                self.changed.push(partition);
            }
            self.draft.hand_over(partition, taker);
            if cost < 0 {
                steps_left = allowance(&self.draft);
            }
        }
    }

    /// Gets out of the dead end in which no neighbour of an overloaded seat has room. The seat makes its
    /// best hand-over even at a loss, and so does whoever is overloaded next. Returns the owners as they
    /// were when the overload last fell, so a detour that leads nowhere moves nothing.
    fn pass_on_overloads(mut self) -> Vec<usize> {
        let draft = &mut self.draft;
        let limit = draft.work + self.old.len() * WORK_PER_PARTITION;
        let total = |draft: &Draft| {
            (0..self.seats)
                .map(|seat| draft.overload(seat))
                .sum::<i64>()
        };
        let (mut least, mut best) = (total(draft), draft.owners().to_vec());
        let mut detour = Vec::new();
        while detour.len() < DETOUR {
            let overloaded: Vec<usize> = (0..self.seats)
                .filter(|&seat| draft.overload(seat) > 0)
                .collect();
            if overloaded.is_empty() {
                break;
            }
            let giver = self.dice.pick(&overloaded);
            let mut quotes = Vec::new();
            for partition in (0..self.old.len()).filter(|partition| !detour.contains(partition)) {
                if draft.owners()[partition] == giver && draft.work < limit {
                    let quote = |taker| Some((draft.quote(partition, taker)?, partition, taker));
                    quotes.extend((0..self.seats).filter_map(quote).min());
                }
            }
            let Some((_, partition, taker)) = quotes.into_iter().min() else {
                break;
            };
            draft.hand_over(partition, taker);
            detour.push(partition);
            if total(draft) < least {
                (least, best) = (total(draft), draft.owners().to_vec());
                detour.clear();
            }
        }
        best
    }

    /// A random hand-over, likelier than most to go from a full seat to an empty one: its cost, partition
    /// and taker.
    fn propose(&mut self) -> Option<(i64, usize, usize)> {
        let Self {
            draft,
            dice,
            changed,
            old,
            seats,
        } = self;
        let (owners, count) = (draft.owners(), old.len());
        let again = !changed.is_empty() && dice.below(2) == 0;
        let draws = if again {
            2
        } else {
            1 + dice.below(1 + *seats / 3)
        };
        let partition = (0..draws)
            .map(|_| {
                if again {
                    dice.pick(changed)
                } else {
                    dice.below(count)
                }
            })
            .max_by_key(|&partition| draft.pressure(owners[partition]))?;
        let taker = match (dice.below(8), old[partition]) {
            (0, Some(former)) if again => former,
            // A seat that owns a partition nearby gains a copy or two, where any other gains N.
            (0..=2, _) => owners[(partition + count + dice.below(5) - 2) % count],
            // This is most often a joiner, to which copies go free.
            (3, _) if !changed.is_empty() => owners[dice.pick(changed)],
            _ => (0..=*seats / 8)
                .map(|_| dice.below(*seats))
                .min_by_key(|&seat| draft.pressure(seat))?,
        };
        Some((draft.quote(partition, taker)?, partition, taker))
    }
}

/// A fixed sequence of numbers that look random. A library's generator may change between its versions.
pub(super) struct SplitMix(pub u64);

impl SplitMix {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 += 1;
        (((xxh3_64(&self.0.to_le_bytes()) >> 32) * bound as u64) >> 32) as usize
    }

    pub fn pick(&mut self, choices: &[usize]) -> usize {
        choices[self.below(choices.len())]
    }
}
