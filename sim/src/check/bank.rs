//! Transactions are strictly serializable: one order explains every answer, and respects real time.
//!
//! The last read of a book's journal gives the order of its writes, and a model replays them in that. Each
//! transaction that only read must then fit between two of them. It takes the earliest place that real
//! time allows, which leaves the most room for later ones.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::bank::{Book, Channel, Entry, Fate, Name, Step, Transaction};
use crate::history::History;
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};

const KINDS: [&str; 7] = [
    "transaction",
    "transaction with an idempotency key",
    "transaction as a block",
    "transaction as a script",
    "transaction after WATCH",
    "transaction not applied",
    "transaction as a query",
];
/// The agreed time is good to a round trip, even if no clock is wrong.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
struct Model {
    values: BTreeMap<Name, i64>,
    lists: BTreeMap<Name, VecDeque<i64>>,
    maps: BTreeMap<Name, BTreeMap<i64, i64>>,
    /// Each with its number, and the earliest time at which it may expire.
    leases: BTreeMap<Name, (i64, Duration)>,
}

/// The order of a book's writes, with the model before each and after the last.
struct Replay<'a> {
    book: &'a Book,
    order: Vec<usize>,
    models: Vec<Model>,
    clocks_are_right: bool,
}

pub fn judge(books: &[Book], history: &History, tally: &mut Tally) -> Verdict {
    tally.expect(KINDS);
    for (number, book) in books.iter().enumerate() {
        let audit = book
            .entries
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, entry)| {
                let journal = journal_in(entry)?;
                book.excuse(history, entry.ended.era)
                    .is_none()
                    .then_some((index, journal))
            });
        // What had ended before that audit began must agree with it.
        let audited_at = audit.map_or(0, |(index, _)| book.entries[index].began.tick);
        let is_judged = |index: usize| {
            let entry = &book.entries[index];
            audit.is_some_and(|(audit, _)| index == audit)
                || (entry.began.tick < entry.ended.tick && entry.ended.tick < audited_at)
        };

        if let Some((_, journal)) = audit {
            let judged = Vec::from_iter((0..book.entries.len()).filter(|&it| is_judged(it)));
            check(book, journal, &judged, history.skews.is_empty()).map_err(|fault| {
                let lines = book.entries.iter().enumerate();
                let lines = String::from_iter(lines.map(|(at, entry)| format!("\n#{at} {entry}")));
                Promise::Transactions.broken(format!("in book {number}, {fault}{lines}"))
            })?;
        }
        for (index, entry) in book.entries.iter().enumerate() {
            let excuse = || {
                book.excuse(history, history.eras.len() - 1)
                    .unwrap_or(Excuse::NeverRead)
            };
            if let Some(kind) = kind_of(entry) {
                tally.count(kind, (!is_judged(index)).then(excuse));
            }
        }
    }
    Ok(())
}

/// What an audit has found in the journal.
fn journal_in(entry: &Entry) -> Option<&[i64]> {
    let is_audit = entry.transaction.steps.first() == Some(&Step::Items(Transaction::JOURNAL));
    match &entry.fate {
        Fate::Done(results) if is_audit => results.first()?.as_deref(),
        _ => None,
    }
}

fn kind_of(entry: &Entry) -> Option<&'static str> {
    let index = match (&entry.fate, entry.transaction.channel) {
        (Fate::Unknown(_), _) => return None,
        (Fate::Refused(_), _) => entry.transaction.is_write().then_some(5)?,
        (_, Channel::Typed) => 0,
        (_, Channel::Resent) => 1,
        (_, Channel::Block) => 2,
        (_, Channel::Script) => 3,
        (_, Channel::Watched) => 4,
        (_, Channel::Query) => 6,
    };
    Some(KINDS[index])
}

fn check(
    book: &Book,
    journal: &[i64],
    judged: &[usize],
    clocks_are_right: bool,
) -> Result<(), String> {
    let mut replay = Replay {
        book,
        order: Vec::new(),
        models: vec![Model::default()],
        clocks_are_right,
    };
    for &number in journal {
        replay.apply(number)?;
    }

    let mut reads = Vec::new();
    for &number in judged {
        let entry = &book.entries[number];
        match (&entry.fate, entry.transaction.is_write()) {
            (Fate::Done(_), true) if !replay.order.contains(&number) => {
                return Err(format!("#{number} was acknowledged, and is lost"));
            }
            (Fate::Done(_), false) | (Fate::Overdrawn, _) => reads.push(number),
            _ => {}
        }
    }
    replay.place_reads(&reads)
}

impl Replay<'_> {
    fn apply(&mut self, number: i64) -> Result<(), String> {
        let entries = &self.book.entries;
        let number = usize::try_from(number)
            .ok()
            .filter(|&it| it < entries.len());
        let number = number.ok_or("the journal has what nobody wrote")?;
        let entry = &entries[number];
        if self.order.contains(&number) {
            return Err(format!("#{number} was applied twice"));
        }
        if matches!(entry.fate, Fate::Refused(_) | Fate::Overdrawn) {
            return Err(format!(
                "#{number} was told that nothing changed, and was applied"
            ));
        }
        let began_later = |other: &&usize| entry.ended.tick < entries[**other].began.tick;
        if let (Fate::Done(_), Some(other)) = (&entry.fate, self.order.iter().find(began_later)) {
            return Err(format!(
                "#{number} had ended before #{other} began, and comes after it"
            ));
        }

        let mut model = self.models[self.order.len()].clone();
        let results = model
            .run(entry)
            .ok_or(format!("#{number} has overdrawn an account"))?;
        if matches!(entry.fate, Fate::Done(_)) && !self.fits(entry, &model, &results) {
            return Err(format!("#{number} should have been told {results:?}"));
        }
        self.order.push(number);
        self.models.push(model);
        Ok(())
    }

    /// `reads` are in the order in which they began.
    fn place_reads(&self, reads: &[usize]) -> Result<(), String> {
        let entries = &self.book.entries;
        let mut placed: Vec<(&Entry, usize)> = Vec::new();
        for &number in reads {
            let read = &entries[number];
            let has_ended =
                |other: &Entry| other.fate.is_answer() && other.ended.tick < read.began.tick;
            let after_writes = self.order.iter().rposition(|&it| has_ended(&entries[it]));
            let earlier_reads = placed.iter().filter(|(other, _)| has_ended(other));
            let first = earlier_reads.clone().map(|&(_, place)| place);
            let first = first
                .chain(after_writes.map(|place| place + 1))
                .max()
                .unwrap_or(0);
            let began_later = |&write: &usize| read.ended.tick < entries[write].began.tick;
            let last = self
                .order
                .iter()
                .position(began_later)
                .unwrap_or(self.order.len());

            let fits_at = |&place: &usize| {
                let mut model = self.models[place].clone();
                match model.run(read) {
                    Some(results) => self.fits(read, &model, &results),
                    None => read.fate == Fate::Overdrawn,
                }
            };
            let Some(place) = (first..=last).find(fits_at) else {
                return Err(format!(
                    "#{number} fits none of the states after {first} to {last} writes"
                ));
            };
            for (other, other_place) in earlier_reads {
                self.check_stays_expired(other, *other_place, read)
                    .map_err(|lease| {
                        format!("#{number} shows the lease {lease}, which had expired")
                    })?;
            }
            placed.push((read, place));
        }
        Ok(())
    }

    /// A lease may be missing once its time is over.
    fn fits(&self, entry: &Entry, model: &Model, results: &[Vec<i64>]) -> bool {
        let Fate::Done(told) = &entry.fate else {
            return false;
        };
        let may_have_expired = |step: &Step| match step {
            Step::GetLease(name) => model.leases.get(name).is_some_and(|&(_, end)| {
                !self.clocks_are_right || entry.ended.time + CLOCK_SLACK >= end
            }),
            _ => false,
        };
        let mut steps = entry.transaction.steps.iter().zip(told).zip(results);
        told.len() == results.len()
            && steps.all(|((step, told), result)| {
                told.as_ref()
                    .is_none_or(|it| it == result || (it.is_empty() && may_have_expired(step)))
            })
    }

    /// Fails with the number of a lease that `earlier` found expired, and `later` shows.
    fn check_stays_expired(&self, earlier: &Entry, place: usize, later: &Entry) -> Result<(), i64> {
        let mut expired = leases_in(earlier).filter(|(_, shown)| shown.is_none());
        let revived = expired.find_map(|(name, _)| {
            let (number, _) = *self.models[place].leases.get(name)?;
            leases_in(later)
                .any(|it| it == (name, Some(number)))
                .then_some(number)
        });
        revived
            .filter(|_| self.clocks_are_right)
            .map_or(Ok(()), Err)
    }
}

/// The leases that the transaction has read, each with what it was shown.
fn leases_in(entry: &Entry) -> impl Iterator<Item = (Name, Option<i64>)> {
    let told = match &entry.fate {
        Fate::Done(told) => &told[..],
        _ => &[],
    };
    std::iter::zip(&entry.transaction.steps, told).filter_map(|(step, told)| match step {
        Step::GetLease(name) => Some((*name, told.as_ref()?.first().copied())),
        _ => None,
    })
}

impl Model {
    /// The numbers that each step gives. `None` if a withdrawal is refused.
    fn run(&mut self, entry: &Entry) -> Option<Vec<Vec<i64>>> {
        let steps = entry.transaction.steps.iter();
        steps
            .map(|&step| self.apply(step, entry.began.time))
            .collect()
    }

    fn apply(&mut self, step: Step, began: Duration) -> Option<Vec<i64>> {
        let result = match step {
            Step::Add(name, by) => vec![self.add(name, by)],
            Step::Withdraw(name, by) => vec![Some(self.add(name, -by)).filter(|&left| left >= 0)?],
            Step::Put(name, number) => {
                self.values.insert(name, number);
                Vec::new()
            }
            Step::Delete(name) => {
                let existed = self.values.remove(name).is_some()
                    | self.lists.remove(name).is_some()
                    | self.maps.remove(name).is_some();
                vec![existed.into()]
            }
            Step::Get(name) => Vec::from_iter(self.values.get(name).copied()),
            Step::Push(name, item) => {
                let list = self.lists.entry(name).or_default();
                list.push_back(item);
                vec![list.len() as i64]
            }
            Step::Pop(name) => Vec::from_iter(self.lists.entry(name).or_default().pop_front()),
            Step::Items(name) => self.lists.get(name).cloned().unwrap_or_default().into(),
            Step::PutField(name, field, number) => {
                let replaced = self.maps.entry(name).or_default().insert(field, number);
                vec![replaced.is_none().into()]
            }
            Step::DeleteField(name, field) => {
                vec![
                    self.maps
                        .entry(name)
                        .or_default()
                        .remove(&field)
                        .is_some()
                        .into(),
                ]
            }
            Step::GetField(name, field) => {
                Vec::from_iter(self.maps.get(name).and_then(|it| it.get(&field)).copied())
            }
            Step::Fields(name) => {
                let fields = self.maps.get(name).into_iter().flatten();
                fields
                    .flat_map(|(&field, &number)| [field, number])
                    .collect()
            }
            Step::Lease(name, number, time) => {
                self.leases.insert(name, (number, began + time));
                Vec::new()
            }
            Step::GetLease(name) => Vec::from_iter(self.leases.get(name).map(|&(it, _)| it)),
            Step::Keys => vec![(self.values.len() + self.lists.len() + self.maps.len()) as i64],
        };
        self.lists.retain(|_, list| !list.is_empty());
        self.maps.retain(|_, map| !map.is_empty());
        Some(result)
    }

    fn add(&mut self, name: Name, by: i64) -> i64 {
        let value = self.values.entry(name).or_default();
        *value += by;
        *value
    }
}
