//! The stretches of addresses that are known to hold no live record, so that reads can jump them.
//!
//! Dead records stay on disk until they are reaped, which waits while a member is away. After that the
//! storage engine still steps over its own traces of them. A *gap* spares a read both.
//!
//! ```text
//! records   a  b  c  d  e  f  g  h        only c and h are live
//! gaps      [----)   [----------)         a listing reads c, and then h
//! ```
//!
//! Gaps are only a shortcut: any may be forgotten, but none may cover a live record.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use crate::version::{Address, AddressRange};

/// By their first addresses. No two overlap or touch.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<Address, Gap>);

#[derive(Clone)]
struct Gap {
    end: Address,
    /// About how many dead records it covers.
    weight: u64,
}

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, address: &Address) -> bool {
        self.around(address).is_some()
    }

    /// Splits the gap in which a record has come alive, if there is one.
    pub fn fill(&mut self, address: &Address) {
        let Some((start, Gap { end, weight })) = self.around(address) else {
            return;
        };
        let halves = [
            (start.clone(), address.detached()),
            (address.successor(), end.clone()),
        ];
        let weight = weight / 2;
        self.0.remove(&halves[0].0);
        for (start, end) in halves.into_iter().filter(|(start, end)| start < end) {
            self.0.insert(start, Gap { end, weight });
        }
    }

    /// Joins a record that has died to the gaps beside it, if there are any.
    pub fn vacate(&mut self, address: &Address) {
        let next = address.successor();
        let nearest = self.0.range(..=&next).next_back();
        if nearest.is_some_and(|(_, gap)| gap.end >= *address) {
            self.insert(address.detached(), next, 1);
        }
    }

    /// Finds the gap around a dead record, which stands for `weight` of them. `visit` goes through
    /// a range, and tells of each record whether it is live. At most `reach` are read on each side.
    pub fn probe<E>(
        &mut self,
        dead: &Address,
        weight: usize,
        reach: usize,
        visit: impl Fn(&AddressRange, &mut dyn FnMut(Address, bool) -> ControlFlow<()>) -> Result<(), E>,
    ) -> Result<(), E> {
        let whole = AddressRange::with_prefix(&dead.kind_prefix(), weight.min(reach));
        let below = AddressRange {
            end: dead.clone(),
            reverse: true,
            ..whole.clone()
        };
        let above = AddressRange {
            start: dead.clone(),
            ..whole.clone()
        };

        let mut bounds = [None, None];
        for (side, bound) in [below, above].into_iter().zip(&mut bounds) {
            let mut visited = 0;
            for stretch in self.stretches(side) {
                visit(&stretch, &mut |address, is_live| {
                    visited += 1;
                    if is_live || visited > reach {
                        *bound = Some(address);
                        return ControlFlow::Break(());
                    }
                    ControlFlow::Continue(())
                })?;
                if bound.is_some() {
                    break;
                }
            }
        }
        let [lower, upper] = bounds;
        let start = lower.map_or(whole.start.detached(), |live| live.successor());
        self.insert(start, upper.unwrap_or(whole.end), weight as u64);
        Ok(())
    }

    /// Makes gaps of a stretch in which a read has found no other live record than this one.
    pub fn close_in_on(&mut self, live: &Address, stretch: &AddressRange) {
        self.insert(stretch.start.detached(), live.detached(), 0);
        self.insert(live.successor(), stretch.end.detached(), 0);
    }

    /// With more than `limit` gaps, forgets the lighter half.
    pub fn shrink_to(&mut self, limit: usize) {
        if self.0.len() > limit {
            let mut gaps = Vec::from_iter(std::mem::take(&mut self.0));
            gaps.sort_by_key(|(_, gap)| gap.weight);
            self.0.extend(gaps.drain(gaps.len() / 2..));
        }
    }

    /// The parts of the range that lie outside the gaps, in its direction.
    pub fn stretches(&self, mut rest: AddressRange) -> impl Iterator<Item = AddressRange> {
        std::iter::from_fn(move || self.take_stretch(&mut rest))
    }

    /// Takes the first of [`Self::stretches`] off a range.
    pub fn take_stretch(&self, rest: &mut AddressRange) -> Option<AddressRange> {
        let last_before = |end: &Address| self.0.range(..end).next_back();
        if rest.reverse {
            if let Some((start, gap)) = last_before(&rest.end)
                && gap.end >= rest.end
            {
                rest.end = start.clone();
            }
        } else if let Some((_, gap)) = self.around(&rest.start) {
            rest.start = gap.end.clone();
        }
        if rest.is_empty() {
            return None;
        }

        let mut stretch = rest.clone();
        if rest.reverse {
            if let Some((_, gap)) = last_before(&rest.end) {
                stretch.start = gap.end.clone().max(stretch.start);
            }
            rest.end = stretch.start.clone();
        } else {
            if let Some((start, _)) = self.0.range(&rest.start..).next() {
                stretch.end = start.clone().min(stretch.end);
            }
            rest.start = stretch.end.clone();
        }
        Some(stretch)
    }

    fn around(&self, address: &Address) -> Option<(&Address, &Gap)> {
        let nearest = self.0.range(..=address).next_back();
        nearest.filter(|(_, gap)| *address < gap.end)
    }

    /// Adds a gap, and merges it with those that it overlaps or touches.
    fn insert(&mut self, mut start: Address, mut end: Address, mut weight: u64) {
        if start >= end {
            return;
        }
        while let Some((other_start, other)) = self.0.range(..=&end).next_back()
            && other.end >= start
        {
            let other_start = other_start.clone();
            end = end.max(other.end.clone());
            weight += other.weight;
            self.0.remove(&other_start);
            start = start.min(other_start);
        }
        self.0.insert(start, Gap { end, weight });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::convert::Infallible;

    use proptest::prelude::*;

    use super::*;

    /// Whether each stored record is live.
    type Stored = BTreeMap<Address, bool>;

    fn in_range(stored: &Stored, range: &AddressRange) -> Vec<(Address, bool)> {
        let mut found = Vec::from_iter(
            stored
                .clone()
                .into_iter()
                .filter(|(it, _)| range.contains(it)),
        );
        if range.reverse {
            found.reverse();
        }
        found
    }

    fn kill(gaps: &mut Gaps, stored: &mut Stored, address: &Address, reach: Option<usize>) {
        stored.insert(address.clone(), false);
        gaps.vacate(address);
        if let Some(reach) = reach {
            let Ok(()) = gaps.probe(address, 1, reach, |range, visit| {
                let _ = in_range(stored, range)
                    .into_iter()
                    .try_for_each(|(at, live)| visit(at, live));
                Ok::<_, Infallible>(())
            });
        }
    }

    fn read(gaps: &Gaps, stored: &Stored, range: AddressRange) -> Vec<(Address, bool)> {
        gaps.stretches(range)
            .flat_map(|stretch| in_range(stored, &stretch))
            .collect()
    }

    fn address() -> impl Strategy<Value = Address> {
        prop::collection::vec(0..3u8, 0..4).prop_map(|key| Address::head(&key))
    }

    proptest! {
        #[test]
        fn a_read_meets_every_live_record_once_and_in_order(
            steps in prop::collection::vec((address(), any::<bool>(), prop::option::of(1..6usize)), 0..80),
            (start, end, reverse) in (address(), address(), any::<bool>()),
        ) {
            let (mut gaps, mut stored) = (Gaps::default(), Stored::new());
            for (address, is_live, reach) in steps {
                if is_live {
                    stored.insert(address.clone(), true);
                    gaps.fill(&address);
                } else {
                    kill(&mut gaps, &mut stored, &address, reach);
                }
                gaps.shrink_to(6);
            }
            let range = AddressRange { start, end, reverse, limit: 1 };
            let live = |found: Vec<(Address, bool)>| Vec::from_iter(found.into_iter().filter(|it| it.1));
            prop_assert_eq!(live(read(&gaps, &stored, range.clone())), live(in_range(&stored, &range)));
        }
    }

    #[test]
    fn gaps_that_close_in_on_a_record_leave_a_point() {
        let (mut gaps, mut stored) = (Gaps::default(), Stored::new());
        let [first, live, last] = [b"a", b"m", b"z"].map(|key| Address::head(key));
        let between = AddressRange {
            start: first,
            end: last,
            reverse: false,
            limit: 1,
        };
        stored.insert(live.clone(), true);
        gaps.close_in_on(&live, &between);

        let stretches = Vec::from_iter(gaps.stretches(between.clone()));
        assert!(matches!(&stretches[..], [only] if only.is_point() && only.start == live));
        kill(&mut gaps, &mut stored, &live, None);
        assert_eq!(gaps.stretches(between).count(), 0);
    }

    #[test]
    fn a_read_of_a_queue_meets_only_its_last_few_dead_records() {
        let (mut gaps, mut stored) = (Gaps::default(), Stored::new());
        let item = |number: u16| Address::head(&number.to_be_bytes());
        for number in 1..=1000 {
            stored.insert(item(number), true);
            gaps.fill(&item(number));
            kill(
                &mut gaps,
                &mut stored,
                &item(number - 1),
                (number % 32 == 0).then_some(100),
            );
        }
        let met = BTreeSet::from_iter(read(&gaps, &stored, AddressRange::all(1)));
        assert!(
            met.contains(&(item(1000), true)) && met.len() <= 32,
            "{met:?}"
        );
    }
}
