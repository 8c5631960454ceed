//! Adding up the matches of an aggregate.

use std::collections::{BTreeMap, BTreeSet};

use bigdecimal::BigDecimal;

use super::plan::Plan;
use crate::document::{Content, Index, number};
use crate::protocol::{Aggregate, IndexValue, MAX_ITEMS, Totals};
use crate::types::pager::MAX_PAGE_BYTES;
use crate::{Code, Error};

/// As many as IEEE 754's decimal128 has.
const DIGITS_OF_AVERAGE: u64 = 34;

pub(super) struct Groups<'a> {
    sum: Option<&'a Index>,
    avg: Option<&'a Index>,
    min: Option<&'a Index>,
    max: Option<&'a Index>,
    group_by: Option<&'a Index>,
    /// By sort key.
    tallies: BTreeMap<Vec<u8>, Tally>,
    /// Of the documents that are in no group.
    rest: Tally,
    /// The size of the sort keys in `tallies`.
    bytes: usize,
}

#[derive(Default)]
struct Tally {
    count: u64,
    sum: BigDecimal,
    sum_for_average: BigDecimal,
    count_for_average: u64,
    min: Option<Vec<u8>>,
    max: Option<Vec<u8>>,
}

impl<'a> Groups<'a> {
    pub fn new(plan: &'a Plan, wanted: &Aggregate) -> Self {
        let index = |name: &Option<String>| name.as_ref().map(|name| &*plan.indexes[name]);
        Self {
            sum: index(&wanted.sum),
            avg: index(&wanted.avg),
            min: index(&wanted.min),
            max: index(&wanted.max),
            group_by: index(&wanted.group_by),
            tallies: BTreeMap::new(),
            rest: Tally::default(),
            bytes: 0,
        }
    }

    /// A key counts once in each of its groups. Each element of an array goes into a sum.
    pub fn add(&mut self, key: &[u8], content: &Content) -> Result<(), Error> {
        let each = |index: Option<&Index>, visit: &mut dyn FnMut(&[u8])| {
            if let Some(index) = index {
                index.for_each_sort_key(key, content, visit);
            }
        };
        let mut own = Tally {
            count: 1,
            ..Tally::default()
        };
        each(self.sum, &mut |it| own.sum += number::decimal(it));
        each(self.avg, &mut |it| {
            own.sum_for_average += number::decimal(it);
            own.count_for_average += 1;
        });
        each(self.min, &mut |it| own.note_low(it));
        each(self.max, &mut |it| own.note_high(it));

        let mut groups = BTreeSet::new();
        each(self.group_by, &mut |it| {
            if groups.len() <= MAX_ITEMS {
                groups.insert(it.to_vec());
            }
        });
        if groups.is_empty() {
            self.rest.add(&own);
        }
        for group in groups {
            let name_bytes = group.len();
            let tally = self.tallies.entry(group).or_insert_with(|| {
                self.bytes += name_bytes;
                Tally::default()
            });
            self.bytes -= tally.bytes();
            tally.add(&own);
            self.bytes += tally.bytes();
            if self.tallies.len() > MAX_ITEMS || self.bytes > MAX_PAGE_BYTES {
                let detail =
                    format!("the aggregate has over {MAX_ITEMS} groups, or over 4 MiB of them");
                return Err(Error::new(Code::TooLarge, detail));
            }
        }
        Ok(())
    }

    /// In the order of the groups, and then the rest.
    pub fn finish(self) -> Vec<Totals> {
        let groups = self
            .tallies
            .iter()
            .map(|(group, tally)| (Some(group), tally));
        let rest = (self.group_by.is_none() || self.rest.count > 0).then_some((None, &self.rest));
        groups
            .chain(rest)
            .map(|(group, tally)| self.totals(group, tally))
            .collect()
    }

    fn totals(&self, group: Option<&Vec<u8>>, tally: &Tally) -> Totals {
        let value =
            |index: Option<&Index>, sort_key: Option<&Vec<u8>>| Some(index?.value_of(sort_key?));
        let spelt = |number: &BigDecimal| IndexValue::Number(number::spell(number));
        let average = || &tally.sum_for_average / BigDecimal::from(tally.count_for_average);
        Totals {
            group: value(self.group_by, group),
            count: tally.count,
            sum: self.sum.map(|_| spelt(&tally.sum)),
            avg: (tally.count_for_average > 0)
                .then(|| spelt(&average().with_prec(DIGITS_OF_AVERAGE))),
            min: value(self.min, tally.min.as_ref()),
            max: value(self.max, tally.max.as_ref()),
        }
    }
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += &other.sum;
        self.sum_for_average += &other.sum_for_average;
        self.count_for_average += other.count_for_average;
        other.min.iter().for_each(|it| self.note_low(it));
        other.max.iter().for_each(|it| self.note_high(it));
    }

    fn note_low(&mut self, sort_key: &[u8]) {
        if self.min.as_deref().is_none_or(|min| sort_key < min) {
            self.min = Some(sort_key.into());
        }
    }

    fn note_high(&mut self, sort_key: &[u8]) {
        if self.max.as_deref().is_none_or(|max| sort_key > max) {
            self.max = Some(sort_key.into());
        }
    }

    fn bytes(&self) -> usize {
        self.min.iter().chain(&self.max).map(Vec::len).sum()
    }
}
