//! Committed writes that the engine does not have yet, kept in memory for reads.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

use bytes::Bytes;
use parking_lot::{RwLock, RwLockReadGuard};

use super::disk::is_empty;
use super::{Direction, KeyRange, Visitor, Write};

/// `None` hides what an older layer holds for the key.
pub type Entries = BTreeMap<Bytes, Option<Bytes>>;

#[derive(Default)]
pub struct Table(RwLock<Entries>);

impl Table {
    pub fn apply(&self, batch: &[Write]) {
        self.0.write().extend(batch.iter().cloned());
    }

    pub fn entries(&self) -> RwLockReadGuard<'_, Entries> {
        self.0.read()
    }

    /// Holds no lock between steps, so a slow reader never delays a commit.
    pub fn range(&self, range: KeyRange, direction: Direction) -> impl Iterator<Item = Write> {
        let step = move |range: KeyRange| {
            if is_empty(range) {
                return None;
            }
            let entries = self.entries();
            let next = direction.next(&mut entries.range::<[u8], _>(range));
            next.map(|(key, value)| (key.clone(), value.clone()))
        };
        std::iter::successors(step(range), move |(last, _)| match direction {
            Direction::Forward => step((Bound::Excluded(last), range.1)),
            Direction::Reverse => step((range.0, Bound::Excluded(last))),
        })
    }
}

/// Visits what the scan `older` finds, as changed by `newer`. Both run in `direction`.
pub fn overlay<E>(
    newer: impl Iterator<Item = Write>,
    direction: Direction,
    visit: &mut Visitor,
    older: impl FnOnce(&mut Visitor) -> Result<(), E>,
) -> Result<(), E> {
    let mut newer = newer.peekable();
    // Visits the newer entries up to and including `limit`, and tells whether one replaces it.
    let mut catch_up = |limit: Option<&[u8]>, visit: &mut Visitor| {
        let due = |(key, _): &Write| match direction {
            Direction::Forward => limit.is_none_or(|limit| &key[..] <= limit),
            Direction::Reverse => limit.is_none_or(|limit| &key[..] >= limit),
        };
        let mut replaced = false;
        while let Some((key, value)) = newer.next_if(due) {
            replaced = limit == Some(&key);
            if let Some(value) = value {
                visit(&key, &value)?;
            }
        }
        ControlFlow::Continue(replaced)
    };
    let mut flow = ControlFlow::Continue(());
    older(&mut |key, value| {
        flow = match catch_up(Some(key), visit) {
            ControlFlow::Continue(false) => visit(key, value),
            replaced => replaced.map_continue(drop),
        };
        flow
    })?;
    if flow.is_continue() {
        let _ = catch_up(None, visit);
    }
    Ok(())
}
