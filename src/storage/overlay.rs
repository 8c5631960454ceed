//! Scanning newer writes and an older map as if they were one map.

use std::iter::Peekable;
use std::ops::ControlFlow;

use super::direction::Direction;
use super::disk::{Visitor, Write};

/// Visits what the scan `older` finds, as changed by the writes in `newer`. Both must run in
/// `direction`.
pub fn overlay<E>(
    newer: impl Iterator<Item = Write>,
    direction: Direction,
    visit: &mut Visitor,
    older: impl FnOnce(&mut Visitor) -> Result<(), E>,
) -> Result<(), E> {
    let mut newer = newer.peekable();
    let mut flow = ControlFlow::Continue(());
    older(&mut |key, value| {
        flow = match visit_up_to(Some(key), &mut newer, direction, visit) {
            ControlFlow::Continue(OlderEntry::Current) => visit(key, value),
            ControlFlow::Continue(OlderEntry::Replaced) => ControlFlow::Continue(()),
            ControlFlow::Break(()) => ControlFlow::Break(()),
        };
        flow
    })?;

    if flow.is_continue() {
        let _ = visit_up_to(None, &mut newer, direction, visit);
    }
    Ok(())
}

/// Whether a newer write sets or removes the key of an older entry.
enum OlderEntry {
    Current,
    Replaced,
}

/// Visits the newer writes up to and including `older_key`, or with `None` all that remain.
fn visit_up_to(
    older_key: Option<&[u8]>,
    newer: &mut Peekable<impl Iterator<Item = Write>>,
    direction: Direction,
    visit: &mut Visitor,
) -> ControlFlow<(), OlderEntry> {
    let is_due = |(key, _): &Write| match direction {
        Direction::Forward => older_key.is_none_or(|limit| &key[..] <= limit),
        Direction::Reverse => older_key.is_none_or(|limit| &key[..] >= limit),
    };
    let mut older_entry = OlderEntry::Current;
    while let Some((key, value)) = newer.next_if(is_due) {
        if older_key == Some(&key) {
            older_entry = OlderEntry::Replaced;
        }
        if let Some(value) = value {
            visit(&key, &value)?;
        }
    }
    ControlFlow::Continue(older_entry)
}
