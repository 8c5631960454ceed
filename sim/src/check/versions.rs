//! The checker of a value's or field's history.
//!
//! A version must be shown if its put was acknowledged, no delete can have followed, and too few
//! puts can have followed to crowd it out. It must not be shown after a delete that began once it
//! was acknowledged, after enough such puts, or after its expiry, unless a touch took that away. Nor must it be shown once a
//! later put has expired while it was the value. Versions come newest first, and keep their times.
//! `at=` gives the newest of them that is not later than its time.

use std::collections::BTreeMap;

use super::clocks::any_clock;
use super::logs::{Entries, by_key, count_refusals};
use super::quorum::QuorumRules;
use crate::features::{
    END_OF_TIME, FeatureRequest, KEPT_VERSIONS, Path, Version, VersionedRequest,
};
use crate::history::{History, Logged, Op};
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};

type Entry = Logged<VersionedRequest>;

const KINDS: [&str; 11] = [
    "history touch",
    "history restored put",
    "history restored past",
    "history put",
    "history conditional put",
    "history delete",
    "history conditional delete",
    "history delete of the key",
    "history delete of nothing",
    "history list",
    "history at",
];

/// What one read may have seen.
struct View<'a> {
    history: &'a History,
    read: &'a Op,
    /// The writes that may have happened, and began before the read ended.
    writes: Vec<&'a Entry>,
}

pub fn judge(rules: QuorumRules, tally: &mut Tally) -> Verdict {
    tally.expect(KINDS);
    for (key, entries) in by_key(&rules.history.versioned)? {
        let first = entries[0].1.op.began;
        let excuse = |entry: &Entry| rules.lost_disk_excuse(key, first, entry.op.ended);
        count_refusals(tally, "history", &entries, excuse);

        // The time of each version, as some answer has shown it.
        let mut times = BTreeMap::new();
        // The writes that some read had to reflect, by their first ticks.
        let mut reflected = Vec::new();
        for &(number, read) in entries
            .iter()
            .filter(|(_, entry)| !entry.request.is_write())
        {
            let Some(shown) = &read.answer else { continue };
            if excuse(read).is_some() {
                tally.count(kind_of(&read.request), excuse(read));
                continue;
            }
            let view = View::new(rules.history, &read.op, &entries);
            view.check(&read.request, shown, &mut times)
                .map_err(|fault| Promise::History.broken_at(key, format!("@{number} {fault}")))?;

            let binding = view.binding_writes(&read.request, &times);
            let excuse = binding.is_empty().then_some(Excuse::NothingToShow);
            tally.count(kind_of(&read.request), excuse);
            reflected.extend(binding.iter().map(|write| write.op.began.tick));
        }

        for (_, write) in &entries {
            if write.request.is_write() && write.answer.is_some() {
                let is_read = reflected.contains(&write.op.began.tick);
                let unread = || excuse(write).unwrap_or(Excuse::NeverRead);
                tally.count(kind_of(&write.request), (!is_read).then(unread));
            }
        }
    }
    Ok(())
}

impl<'a> View<'a> {
    fn new(history: &'a History, read: &'a Op, entries: &Entries<'a, VersionedRequest>) -> Self {
        let writes = entries.iter().map(|&(_, entry)| entry).filter(|entry| {
            entry.request.is_write()
                && entry.op.may_have_happened()
                && !(past_time(entry).is_some() && entry.answer.as_ref().is_some_and(Vec::is_empty))
                && entry.op.began.tick < read.ended.tick
        });
        Self {
            history,
            read,
            writes: writes.collect(),
        }
    }

    /// Returns what is wrong with the answer, if anything, and adds to the versions' `times`.
    fn check(
        &self,
        request: &VersionedRequest,
        shown: &[Version],
        times: &mut BTreeMap<i64, i64>,
    ) -> Result<(), String> {
        let mut newer: Vec<(&Entry, i64)> = Vec::new();
        for &Version { number, time } in shown {
            let put = self.shown_put(number)?;
            let time = time.ok_or_else(|| format!("shows {number} without a time"))?;
            if *times.entry(number).or_insert(time) != time {
                return Err(format!("shows {number} with another time than before"));
            }
            if newer.iter().any(|&(other, other_time)| {
                std::ptr::eq(other, put) || other_time < time || self.is_older(other, put)
            }) {
                return Err(format!("shows {number} twice, or below an older version"));
            }
            if matches!(*request, VersionedRequest::At(at) if at < time || shown.len() > 1) {
                return Err(format!(
                    "shows {number}, which was not the newest at that time"
                ));
            }
            newer.push((put, time));
        }

        for (number, put) in self.required_puts(request, times) {
            let is_shown = match request {
                VersionedRequest::At(_) => newer.first().is_some_and(|&(found, time)| {
                    !self.is_older(found, put) && times.get(&number).is_none_or(|&own| own <= time)
                }),
                _ => shown.iter().any(|version| version.number == number),
            };
            if !is_shown {
                return Err(format!("lacks {number}, which nothing can have removed"));
            }
        }
        Ok(())
    }

    /// The put of a number that the read shows, or why it must not show it.
    fn shown_put(&self, number: i64) -> Result<&'a Entry, String> {
        let Some((_, put)) = self.puts().find(|&(written, _)| written == number) else {
            return Err(format!("shows {number}, which was not written"));
        };
        let newer = self.puts().filter(|(_, other)| {
            precedes(other, self.read) && other.request.ttl().is_none() && self.is_older(put, other)
        });
        let [now, _] = any_clock(self.history, self.read);
        let has_expired = |[_, latest]: [i64; 2]| precedes(put, self.read) && latest <= now;

        if self.deletes().any(|delete| self.must_delete(delete, put)) {
            Err(format!("shows {number}, which was deleted"))
        } else if newer.count() >= KEPT_VERSIONS && !self.may_have_missed_newer(put) {
            Err(format!(
                "shows {number}, which is beyond the versions to keep"
            ))
        } else if self.expiry(put).is_some_and(has_expired) && !self.may_be_persisted(put) {
            Err(format!("shows {number}, which had expired"))
        } else if self
            .puts()
            .any(|(_, last)| self.is_older(put, last) && self.has_ended_history(last))
        {
            Err(format!("shows {number}, though the value expired after it"))
        } else {
            Ok(put)
        }
    }

    /// Whether the put must have been the only version when it expired, before the read began.
    fn has_ended_history(&self, put: &Entry) -> bool {
        let Some([_, expiry]) = self.expiry(put) else {
            return false;
        };
        let is_after_expiry = |op: &Op| any_clock(self.history, op)[0] >= expiry;
        let is_out_of_the_way = |write: &&Entry| {
            std::ptr::eq(*write, put)
                || precedes(write, &put.op)
                || (is_after_expiry(&write.op) && precedes(write, self.read))
        };
        precedes(put, self.read)
            && is_after_expiry(self.read)
            && self.writes.iter().all(is_out_of_the_way)
    }

    /// Whether it is a past version, and the newer ones may have been removed before it arrived. One whose
    /// write failed may be on a single replica, and so arrive at any time.
    fn may_have_missed_newer(&self, put: &Entry) -> bool {
        let removes = |write: &Entry| is_delete(write) || write.request.ttl().is_some();
        let mut removals = self.writes.iter().filter(|write| removes(write));
        let is_before = |it: &Entry| put.answer.is_none() || it.op.began.tick < put.op.over_by();
        past_time(put).is_some() && removals.any(|it| is_before(it))
    }

    /// The puts that the read must show, or for `at=` show or show a successor of.
    fn required_puts(
        &self,
        request: &VersionedRequest,
        times: &BTreeMap<i64, i64>,
    ) -> Vec<(i64, &'a Entry)> {
        let is_in_range = |number: i64| match *request {
            VersionedRequest::At(at) => *times.get(&number).unwrap_or(&END_OF_TIME) <= at,
            _ => true,
        };
        self.puts()
            .filter(|&(number, put)| is_in_range(number) && self.must_be_kept(put))
            .collect()
    }

    fn must_be_kept(&self, put: &Entry) -> bool {
        let may_be_newer = self.puts().filter(|(_, other)| !self.is_older(other, put));
        // When the current version expires, the history goes with it.
        let [_, now] = any_clock(self.history, self.read);
        let may_have_expired = |other: &Entry| {
            self.expiry(other)
                .is_some_and(|[earliest, _]| earliest <= now)
                && self.persister_of(other).is_none()
        };

        // A past version goes with the restored one, whose put began before all others.
        let began = match past_time(put) {
            Some(_) => 0,
            None => put.op.began.tick,
        };
        precedes(put, self.read)
            && self.deletes().all(|delete| over_by(delete) < began)
            && may_be_newer.clone().count() <= KEPT_VERSIONS
            && !may_be_newer
                .clone()
                .any(|(_, other)| may_have_expired(other))
    }

    /// The writes without which the read would have had to show something else.
    fn binding_writes(
        &self,
        request: &VersionedRequest,
        times: &BTreeMap<i64, i64>,
    ) -> Vec<&'a Entry> {
        let puts = self.required_puts(request, times);
        let sparing_deletes = self.writes.iter().copied().filter(|write| {
            matches!(write.request, VersionedRequest::DeleteNothing(_))
                && precedes(write, self.read)
                && puts.iter().any(|(_, put)| precedes(put, &write.op))
        });
        let deletes = self
            .deletes()
            .filter(|delete| self.puts().any(|(_, put)| self.must_delete(delete, put)));
        let with_touch =
            |(_, put): (i64, &'a Entry)| [put].into_iter().chain(self.persister_of(put));
        let with_touches = puts.iter().copied().flat_map(with_touch);
        with_touches.chain(deletes).chain(sparing_deletes).collect()
    }

    fn must_delete(&self, delete: &Entry, put: &Entry) -> bool {
        let is_past_of_deleted = |(_, restored): (i64, &Entry)| {
            matches!(
                restored.request,
                VersionedRequest::Put(_, Path::Restored, _)
            ) && precedes(restored, &delete.op)
                && precedes(delete, &put.op)
        };
        (precedes(put, &delete.op) && precedes(delete, self.read))
            || (past_time(put).is_some() && self.puts().any(is_past_of_deleted))
    }

    /// Whether the first put must sort before the second. The time of a conditional write is its
    /// revision, which follows an ordinary write's time only as long as the clocks are right.
    fn is_older(&self, first: &Entry, second: &Entry) -> bool {
        let has_clock_been_wrong = || {
            let first_change = self.history.skews.first();
            first_change.is_some_and(|&(time, ..)| time <= self.read.ended.time)
        };
        match (past_time(first), past_time(second)) {
            (Some(first), Some(second)) => first < second,
            (Some(_), None) => !has_clock_been_wrong(),
            (None, Some(_)) => false,
            (None, None) => {
                let goes_by_clocks = !is_conditional(first) && is_conditional(second);
                precedes(first, &second.op) && !(goes_by_clocks && has_clock_been_wrong())
            }
        }
    }

    /// The earliest and the latest that the put's version can expire, if it does.
    fn expiry(&self, put: &Entry) -> Option<[i64; 2]> {
        let ttl = put.request.ttl()?.as_micros() as i64;
        Some(any_clock(self.history, &put.op).map(|now| now + ttl))
    }

    fn puts(&self) -> impl Iterator<Item = (i64, &'a Entry)> + Clone {
        self.writes
            .iter()
            .filter_map(|&write| Some((number_of(write)?, write)))
    }

    fn deletes(&self) -> impl Iterator<Item = &'a Entry> {
        let writes = self.writes.iter().copied();
        writes.filter(|write| is_delete(write))
    }

    fn touches(&self) -> impl Iterator<Item = &'a Entry> {
        let writes = self.writes.iter().copied();
        writes.filter(|write| matches!(write.request, VersionedRequest::Persist))
    }

    fn may_be_persisted(&self, put: &Entry) -> bool {
        self.touches()
            .any(|it| put.op.began.tick <= it.op.over_by())
    }

    /// An acknowledged touch that must have found the put's version, before that expired.
    fn persister_of(&self, put: &Entry) -> Option<&'a Entry> {
        let [earliest_expiry, _] = self.expiry(put)?;
        self.touches().find(|touch| {
            let is_out_of_the_way = |(_, other): (i64, &Entry)| {
                std::ptr::eq(other, put) || precedes(other, &put.op) || precedes(touch, &other.op)
            };
            precedes(put, &touch.op)
                && precedes(touch, self.read)
                && any_clock(self.history, &touch.op)[1] < earliest_expiry
                && self.puts().all(is_out_of_the_way)
        })
    }
}

/// Whether the write was acknowledged before the other request began.
fn precedes(write: &Entry, other: &Op) -> bool {
    write.answer.is_some() && write.op.ended.tick < other.began.tick
}

fn is_delete(write: &Entry) -> bool {
    matches!(
        write.request,
        VersionedRequest::Delete(_) | VersionedRequest::DeleteKey
    )
}

/// The number that a write adds to the history.
fn number_of(write: &Entry) -> Option<i64> {
    match write.request {
        VersionedRequest::Put(number, ..) | VersionedRequest::AddPast(number, _) => Some(number),
        _ => None,
    }
}

fn past_time(write: &Entry) -> Option<i64> {
    match write.request {
        VersionedRequest::AddPast(_, time) => Some(time),
        _ => None,
    }
}

fn is_conditional(put: &Entry) -> bool {
    matches!(put.request, VersionedRequest::Put(_, Path::Conditional, _))
}

/// The tick after which the delete removes no new version. One that goes through Paxos and has no
/// answer may be finished at any time.
fn over_by(delete: &Entry) -> u64 {
    match (&delete.answer, &delete.request) {
        (Some(_), _) | (_, VersionedRequest::Delete(Path::Ordinary)) => delete.op.over_by(),
        _ => u64::MAX,
    }
}

fn kind_of(request: &VersionedRequest) -> &'static str {
    match request {
        VersionedRequest::Put(_, Path::Ordinary, _) => "history put",
        VersionedRequest::Put(_, Path::Conditional, _) => "history conditional put",
        VersionedRequest::Put(_, Path::Restored, _) => "history restored put",
        VersionedRequest::AddPast(..) => "history restored past",
        VersionedRequest::Delete(Path::Conditional) => "history conditional delete",
        VersionedRequest::Delete(_) => "history delete",
        VersionedRequest::Persist => "history touch",
        VersionedRequest::DeleteKey => "history delete of the key",
        VersionedRequest::DeleteNothing(_) => "history delete of nothing",
        VersionedRequest::List => "history list",
        VersionedRequest::At(_) => "history at",
    }
}
