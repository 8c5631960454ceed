//! The latest answer for each slot, which the register keeps so that no ticket is applied twice.
//!
//! Old answers are forgotten, and the highest stamp among them is kept. A ticket at or below that is
//! refused, since it may be one of those. So no clock and no delay can make a ticket pass for new.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::tickets::{Slot, Ticket};
use crate::protocol::WallTime;
use crate::version::{Address, Kind};

/// A submitter that cannot reach any sequencer for longer is left in doubt.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(10);
/// Every vote carries the answers, so a larger one is a record of its own.
pub(super) const MAX_INLINE_BYTES: usize = 4 << 10;
const MAX_TOTAL_BYTES: usize = 1 << 20;
const ENTRY_OVERHEAD: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Answers {
    by_slot: BTreeMap<Slot, Entry>,
    highest_forgotten: u64,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    stamp: u64,
    time: WallTime,
    /// `None` if it is in a record.
    answer: Option<Bytes>,
}

pub(super) enum Lookup {
    /// The ticket has not been applied.
    New,
    Inline(Bytes),
    InRecord,
    /// It cannot be told. A new ticket with this stamp would be taken.
    Forgotten {
        safe_stamp: u64,
    },
}

impl Answers {
    pub fn look_up(&self, ticket: Ticket) -> Lookup {
        let last = self.by_slot.get(&ticket.slot);
        if let Some(entry) = last.filter(|entry| entry.stamp == ticket.stamp) {
            return entry
                .answer
                .clone()
                .map_or(Lookup::InRecord, Lookup::Inline);
        }
        let highest = last.map_or(self.highest_forgotten, |entry| entry.stamp);
        if ticket.stamp > highest {
            return Lookup::New;
        }
        let safe_stamp = WallTime(highest).plus(KEPT_FOR).0;
        Lookup::Forgotten { safe_stamp }
    }

    pub fn insert(&mut self, ticket: Ticket, time: WallTime, answer: Option<Bytes>) {
        let entry = Entry {
            stamp: ticket.stamp,
            time,
            answer,
        };
        self.by_slot.insert(ticket.slot, entry);
    }

    /// Forgets what is too old, and then the oldest until the rest is small enough.
    pub fn prune(&mut self, now: WallTime) {
        let recent = now.minus(KEPT_FOR)..=now.plus(KEPT_FOR);
        self.forget(|entry| !recent.contains(&entry.time));

        let mut bytes: usize = self.by_slot.values().map(Entry::size).sum();
        if bytes <= MAX_TOTAL_BYTES {
            return;
        }
        let mut oldest_first = Vec::from_iter(self.by_slot.values());
        oldest_first.sort_by_key(|entry| entry.stamp);
        let last_dropped = oldest_first.into_iter().find(|entry| {
            bytes -= entry.size();
            bytes <= MAX_TOTAL_BYTES
        });
        let last_stamp = last_dropped.map_or(0, |entry| entry.stamp);
        self.forget(|entry| entry.stamp <= last_stamp);
    }

    fn forget(&mut self, is_chosen: impl Fn(&Entry) -> bool) {
        for (_, entry) in self.by_slot.extract_if(.., |_, entry| is_chosen(entry)) {
            self.highest_forgotten = self.highest_forgotten.max(entry.stamp);
        }
    }
}

impl Entry {
    fn size(&self) -> usize {
        ENTRY_OVERHEAD + self.answer.as_ref().map_or(0, Bytes::len)
    }
}

/// Where a large answer is kept. That is in the register's own shard, which is up whenever that is.
pub(super) fn address_of(ticket: Ticket) -> Address {
    let name = [ticket.slot.0, ticket.stamp].map(u64::to_be_bytes);
    Address::prefix(Kind::Answer, &Address::register().key()).join(name.as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: WallTime = WallTime(1_000_000_000);

    fn ticket(slot: u64, stamp: u64) -> Ticket {
        Ticket {
            slot: Slot(slot),
            stamp,
        }
    }

    #[test]
    fn an_applied_ticket_never_passes_for_new() {
        let mut answers = Answers::default();
        answers.insert(ticket(1, 5), START, Some("first".into()));
        assert!(matches!(answers.look_up(ticket(1, 5)), Lookup::Inline(it) if it == "first"));
        assert!(matches!(answers.look_up(ticket(2, 4)), Lookup::New));

        answers.insert(ticket(1, 6), START, None);
        let is_refused =
            |answers: &Answers, ticket| matches!(answers.look_up(ticket), Lookup::Forgotten { .. });
        assert!(is_refused(&answers, ticket(1, 5)));

        answers.prune(START.plus(2 * KEPT_FOR));
        assert!(is_refused(&answers, ticket(1, 6)));
        assert!(matches!(answers.look_up(ticket(1, 7)), Lookup::New));
    }

    #[test]
    fn the_oldest_answers_make_room() {
        let mut answers = Answers::default();
        for number in 1..=1000 {
            let answer = vec![0; MAX_INLINE_BYTES].into();
            answers.insert(ticket(number, number), START, Some(answer));
        }
        answers.prune(START);
        assert!(answers.by_slot.values().map(Entry::size).sum::<usize>() <= MAX_TOTAL_BYTES);
        assert!(matches!(
            answers.look_up(ticket(1, 1)),
            Lookup::Forgotten { .. }
        ));
        assert!(matches!(
            answers.look_up(ticket(1000, 1000)),
            Lookup::Inline(_)
        ));
    }
}
