//! The checkers of sets, counters, expiry and caches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::linear;
use super::model::Key;
use crate::deed::{Deed, Task, Told};
use crate::history::{History, Op, Outcome};
use crate::violation::{Promise, Violation};
use crate::world::Unanswered;

/// One key's deeds that may have happened, each with its number.
pub(super) struct Story<'a> {
    pub name: &'a str,
    pub deeds: Vec<(usize, &'a Deed)>,
    rules: Key<'a>,
}

/// Returns how many answers it judged.
pub fn judge(history: &History, n: usize) -> Result<usize, Violation> {
    let mut stories = BTreeMap::<&str, Vec<_>>::new();
    for (number, deed) in history
        .deeds
        .iter()
        .enumerate()
        .filter(|(_, deed)| deed.op.may_have_happened())
    {
        if matches!(deed.op.outcome, Outcome::Unanswered(Unanswered::Hung)) {
            return Err(Promise::KeepsRunning
                .broken_at(&deed.op.key, format!("@{number} outlived its deadline")));
        }
        stories
            .entry(&deed.op.key)
            .or_default()
            .push((number, deed));
    }
    let mut judged = 0;
    for (name, deeds) in stories {
        let story = Story {
            name,
            deeds,
            rules: Key::rules(history, n),
        };
        for &(number, deed) in &story.deeds {
            let Some(told) = story.told(deed) else {
                continue;
            };
            judged += 1;
            let (promise, fault) = match deed.task {
                Task::Members => (Promise::Sets, story.members(&deed.op, told)),
                Task::Count | Task::Increment(_) => (Promise::Counters, story.count(deed, told)),
                Task::Look => (Promise::Expiry, story.look(&deed.op, told)),
                Task::Recall => (Promise::Caches, story.fresh(&deed.op, told)),
                Task::Peek => (
                    Promise::ReadYourWrites,
                    story
                        .fresh(&deed.op, told)
                        .or_else(|| story.present(&deed.op, told)),
                ),
                Task::Glance => (Promise::TruthfulAnswers, story.glance(&deed.op, told)),
                _ => continue,
            };
            if let Some(fault) = fault {
                return Err(promise.broken_at(name, format!("@{number} {fault}")));
            }
        }
        linear::check(&story)?;
    }
    Ok(judged)
}

impl<'a> Story<'a> {
    /// The answer, unless too many disks were destroyed or turned back for it to be binding.
    pub fn told(&self, deed: &'a Deed) -> Option<&'a Told> {
        let eras = &self.rules.history.eras[self.deeds[0].1.op.began.era..=deed.op.ended.era];
        let is_lost = |(_, earlier): &(_, &Deed)| {
            earlier.op.began.tick <= deed.op.ended.tick && self.rules.may_be_lost(&earlier.op)
        };
        deed.told
            .as_ref()
            .filter(|_| !eras.iter().any(|era| era.rolled_back) && !self.deeds.iter().any(is_lost))
    }

    fn begun_before(&self, reader: &Op) -> impl Iterator<Item = &'a Deed> + Clone {
        let tick = reader.ended.tick;
        self.deeds
            .iter()
            .map(|(_, deed)| *deed)
            .filter(move |deed| deed.op.began.tick < tick)
    }

    fn sees(&self, reader: &Op, write: &Deed) -> bool {
        write.told.as_ref().is_some_and(|told| told.met) && self.rules.must_see(reader, &write.op)
    }

    /// A member is in if some add was not seen by any remove, and out if every add was.
    fn members(&self, read: &Op, told: &Told) -> Option<String> {
        let with = |task: Task| {
            self.begun_before(read)
                .filter(move |deed| deed.task == task)
        };
        let added = self.begun_before(read).filter_map(|deed| {
            if let Task::Insert(member) = deed.task {
                Some(member)
            } else {
                None
            }
        });
        added
            .chain(told.numbers.iter().copied())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .find_map(|member| {
                let (mut adds, removes) = (with(Task::Insert(member)), with(Task::Discard(member)));
                if told.numbers.contains(&member) {
                    let is_removed = |add: &Deed| {
                        removes
                            .clone()
                            .any(|remove| self.sees(&remove.op, add) && self.sees(read, remove))
                    };
                    return adds
                        .all(is_removed)
                        .then(|| format!("shows {member}, which was removed or never added"));
                }
                let stands = |add: &Deed| {
                    self.sees(read, add)
                        && removes
                            .clone()
                            .all(|remove| remove.op.over_by() < add.op.began.tick)
                };
                adds.any(stands)
                    .then(|| format!("lacks {member}, whose add no remove can have seen"))
            })
    }

    /// The value is all the increments that it must see, and some of the others, each once.
    fn count(&self, read: &Deed, told: &Told) -> Option<String> {
        let (mut rest, mut optional) = (told.numbers.iter().sum::<i64>(), Vec::new());
        for deed in self.begun_before(&read.op) {
            match deed.task {
                Task::Increment(by) if std::ptr::eq(deed, read) || self.sees(&read.op, deed) => {
                    rest -= by
                }
                Task::Increment(by) => optional.push(by),
                _ => {}
            }
        }
        optional.sort_by_key(|by| std::cmp::Reverse(by.abs()));
        (!is_sum_of_some(rest, &optional))
            .then(|| format!("is off by {rest}, which no choice among {optional:?} explains"))
    }

    /// A lease is shown until the reader's clock passes it, unless the clocks of all its homes have.
    fn look(&self, read: &Op, told: &Told) -> Option<String> {
        let history = self.rules.history;
        let ends = |deed: &Deed, time: Duration| {
            history
                .walls(&deed.op)
                .map(|wall| wall + time.as_micros() as i64)
        };
        let grants = self.begun_before(read).filter_map(|deed| match deed.task {
            Task::Lease(time) | Task::Renew(time)
                if deed.told.as_ref().is_none_or(|told| told.met) =>
            {
                Some((deed, ends(deed, time)))
            }
            _ => None,
        });
        let grants: Vec<_> = grants.collect();
        let mut revokes = self
            .begun_before(read)
            .filter(|deed| deed.task == Task::Revoke);
        let [earliest, latest] = history.walls(read);
        let &(lease, [first_end, _]) = grants.first()?;
        if told.met {
            let is_granted = |end: i64| {
                grants
                    .iter()
                    .any(|(_, [low, high])| (*low..=*high).contains(&end))
            };
            return match told.expires {
                _ if revokes
                    .any(|revoke| self.sees(&revoke.op, lease) && self.sees(read, revoke)) =>
                {
                    Some("shows what was revoked".into())
                }
                Some(end) if end <= earliest => {
                    Some("shows what had expired by its node's clock".into())
                }
                end => (!end.is_some_and(is_granted))
                    .then(|| format!("shows an expiry that nobody gave: {end:?}")),
            };
        }
        let homes = grants
            .iter()
            .map(|(deed, _)| deed.op.began.replicas)
            .fold(read.ended.replicas, usize::min);
        let end = match grants[1..] {
            [(renew, [end, _])]
                if self.sees(read, renew)
                    && history.reached_by(homes, renew.op.ended.time) < first_end =>
            {
                end
            }
            _ => grants.iter().map(|(_, [low, _])| *low).min()?,
        };
        let stands = self.sees(read, lease) && revokes.next().is_none();
        (stands && latest.max(history.reached_by(homes, read.ended.time)) < end)
            .then(|| "misses a lease that has not run out".into())
    }

    /// A value is shown only until a later write is acknowledged.
    fn fresh(&self, read: &Op, told: &Told) -> Option<String> {
        let stores = |deed: &Deed, value: i64| match deed.task {
            Task::Cache(new) | Task::Create(new) | Task::Swap { new, .. } => {
                new == value && deed.told.as_ref().is_none_or(|told| told.met)
            }
            Task::Add(_) => deed
                .told
                .as_ref()
                .is_none_or(|told| told.numbers == [value]),
            _ => false,
        };
        // A conditional write whose outcome is unknown may take effect at any later time.
        let over_by = |deed: &Deed| {
            if deed.told.is_some() || matches!(deed.task, Task::Cache(_)) {
                deed.op.over_by()
            } else {
                u64::MAX
            }
        };
        let replaces = |later: &Deed, deed: &Deed| {
            later.task.is_write()
                && later.task != Task::Prolong
                && over_by(deed) < later.op.began.tick
                && self.sees(read, later)
        };
        let may_stand = |deed: &Deed| !self.begun_before(read).any(|later| replaces(later, deed));
        let stale = told.numbers.iter().find(|&&value| {
            !self
                .begun_before(read)
                .any(|deed| stores(deed, value) && may_stand(deed))
        });
        stale.map(|value| format!("shows {value}, which was replaced or never written"))
    }

    fn present(&self, read: &Op, told: &Told) -> Option<String> {
        let deletes = || {
            self.begun_before(read)
                .filter(|deed| matches!(deed.task, Task::Release { .. } | Task::Erase))
        };
        let stands = |deed: &Deed| {
            matches!(
                deed.task,
                Task::Create(_) | Task::Swap { .. } | Task::Add(_)
            ) && self.sees(read, deed)
                && deletes().all(|delete| {
                    delete.told.is_some() && delete.op.ended.tick < deed.op.began.tick
                })
        };
        (!told.met && self.begun_before(read).any(stands))
            .then(|| "misses an acknowledged conditional write".into())
    }

    fn glance(&self, read: &Op, told: &Told) -> Option<String> {
        let is_pushed = |item: i64| {
            self.begun_before(read)
                .any(|deed| matches!(deed.task, Task::Push(pushed, _) if pushed == item))
        };
        let is_popped = |item: i64| {
            let pops = |deed: &Deed| {
                matches!(deed.task, Task::Pop(_))
                    && deed
                        .told
                        .as_ref()
                        .is_some_and(|told| told.numbers == [item])
            };
            self.begun_before(read)
                .any(|deed| pops(deed) && self.sees(read, deed))
        };
        let mut seen = BTreeSet::new();
        let wrong = told
            .numbers
            .iter()
            .find(|&&item| !seen.insert(item) || !is_pushed(item) || is_popped(item));
        wrong.map(|item| {
            format!("shows {item}, which is there twice, was popped or was never pushed")
        })
    }
}

/// The numbers are in falling order of size.
fn is_sum_of_some(sum: i64, numbers: &[i64]) -> bool {
    let Some((first, rest)) = numbers.split_first() else {
        return sum == 0;
    };
    let reach = |sign: i64| {
        numbers
            .iter()
            .filter(|number| number.signum() == sign)
            .sum::<i64>()
    };
    (reach(-1)..=reach(1)).contains(&sum)
        && (is_sum_of_some(sum - first, rest) || is_sum_of_some(sum, rest))
}
