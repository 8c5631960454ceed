//! A client's next deed.

use super::{Deed, Task, Trade};
use crate::dice::Dice;
use crate::history::History;

/// A key is left after this many deeds, or this many with an unknown outcome. That keeps it quick to judge.
const DEEDS_PER_KEY: usize = 50;
const DOUBTS_PER_KEY: usize = 4;

/// A key, an ETag, and the value that it named.
pub type Known = (String, String, i64);

impl Deed {
    /// What its client can make a condition of.
    pub fn lesson(self) -> Option<Known> {
        let told = self.told?;
        let value = match self.task {
            Task::Create(new) | Task::Swap { new, .. } if told.met => new,
            _ => *told.numbers.first()?,
        };
        Some((self.op.key, told.etag?, value))
    }
}

impl Trade {
    /// Lists are sorted sets if `sorted`.
    pub fn draw(
        self,
        sorted: bool,
        dice: &Dice,
        history: &History,
        known: Option<Known>,
    ) -> (String, Task) {
        let key = current_key(
            history,
            &if sorted && self == Self::Lists {
                "sorted".into()
            } else {
                self.to_string()
            },
        );
        let (fresh, known) = (
            dice.between(1 << 40..=1 << 50) as i64,
            known.filter(|known| known.0 == key),
        );
        let increments = history
            .deeds
            .iter()
            .filter(|deed| deed.op.key == key && deed.task.is_write())
            .count();
        let task = match (self, dice.between(0..=19), known) {
            (Trade::Sets, 0..7, _) => Task::Insert(fresh % 6),
            (Trade::Sets, 7..12, _) => Task::Discard(fresh % 6),
            (Trade::Sets, ..) => Task::Members,
            (Trade::Counters, 0..12, _) => {
                Task::Increment(dice.one_of([1, -1]) << increments.min(60))
            }
            (Trade::Counters, ..) => Task::Count,
            (Trade::Caches | Trade::Leases, roll, _) => {
                let task = match roll {
                    0..7 => Task::Cache(fresh),
                    7 => Task::Uncache,
                    _ => Task::Recall,
                };
                let keys = dice.one_of([2, 24]);
                return (
                    format!("cache/{}-{}", generation(history), dice.between(1..=keys)),
                    task,
                );
            }
            (Trade::Registers, 0..7, Some((_, etag, old))) => Task::Swap {
                etag,
                old,
                new: fresh,
            },
            (Trade::Registers, 7..9, Some((_, etag, old))) => Task::Release { etag, old },
            (Trade::Locks, 0..4, _) | (Trade::Lists, 0, _) => Task::Erase,
            (Trade::Locks, 4..6, _) | (Trade::Lists, 1, _) => Task::Prolong,
            (Trade::Registers | Trade::Locks, 0..11, _) => Task::Create(fresh),
            (Trade::Registers | Trade::Locks, 11..14, _) => Task::Add(fresh >> 20),
            (Trade::Registers | Trade::Locks, 14..16, _) => Task::Read,
            (Trade::Registers | Trade::Locks, ..) => Task::Peek,
            (Trade::Lists, 2..12, _) => Task::Push(fresh, dice.chance(30)),
            (Trade::Lists, 12..16, _) => Task::Pop(dice.chance(70)),
            (Trade::Lists, 16, _) => Task::Items,
            (Trade::Lists, ..) => Task::Glance,
        };
        (key, task)
    }
}

/// What a rollback has touched cannot be judged, so new keys follow each.
fn generation(history: &History) -> usize {
    history
        .eras
        .iter()
        .rev()
        .skip(1)
        .filter(|era| era.rolled_back)
        .count()
}

fn current_key(history: &History, stem: &str) -> String {
    let stem = format!("{stem}{}-", generation(history));
    let Some(last) = history
        .deeds
        .iter()
        .rfind(|deed| deed.op.key.starts_with(&stem) && deed.task.is_write())
    else {
        return stem + "0";
    };
    let on_it = || {
        history
            .deeds
            .iter()
            .filter(|deed| deed.op.key == last.op.key)
    };
    let doubts = on_it().filter(|deed| {
        deed.task.is_write()
            && deed.told.is_none()
            && !deed.op.is_pending()
            && deed.op.may_have_happened()
    });
    if on_it().count() < DEEDS_PER_KEY && doubts.count() < DOUBTS_PER_KEY {
        last.op.key.clone()
    } else {
        format!("{stem}{}", history.deeds.len())
    }
}
