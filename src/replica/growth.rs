//! What an update of records would cost a full disk.

use super::change::Change;
use crate::storage::{Growth, Priority};
use crate::version::{Actor, Kind, Record, Role, Version};

/// `claimed` is the priority that the update's sender gives it. The changes may earn a higher one.
pub(super) fn growth_of(changes: &[Change], claimed: Priority) -> Growth {
    let bytes = changes.iter().map(Change::added_bytes).sum();
    // A pop writes new versions of a list's nodes, in place of larger ones.
    let is_conditional = |version: &Version| version.dot.actor <= Actor::DECIDED;
    let earned = if bytes < 0
        && changes
            .iter()
            .flat_map(Change::new_versions)
            .all(is_conditional)
    {
        Priority::Always
    } else {
        let priorities = changes.iter().map(Change::priority);
        priorities.min().unwrap_or(Priority::Always)
    };
    Growth {
        bytes,
        priority: earned.max(claimed),
    }
}

impl Change<'_> {
    fn priority(&self) -> Priority {
        if self.address.is(Kind::BallotFloor) {
            return Priority::Always;
        }
        let priority_of = |version: &Version| match version.role() {
            // A delete can leave these in a key's head.
            Role::Map | Role::Set | Role::Offset | Role::RangeTombstone
                if !self.before.is_empty() =>
            {
                Priority::Freeing
            }
            Role::Map | Role::Set | Role::Offset | Role::RangeTombstone | Role::Lifetime => {
                Priority::Bookkeeping
            }
            _ => Priority::Ordinary,
        };
        match self.new_versions().map(priority_of).min() {
            Some(priority) => priority,
            // Promises and tombstones for keys that are not here could come without end.
            None if self.before.is_empty() => Priority::Bookkeeping,
            None => Priority::Always,
        }
    }

    fn new_versions(&self) -> impl Iterator<Item = &Version> {
        let versions = self.after.versions().iter();
        versions.filter(|version| !self.before.covers(version.dot))
    }

    fn added_bytes(&self) -> i64 {
        let stored_size = |record: &Record| match record.size() {
            0 => 0,
            size => (size + self.address.as_bytes().len()) as i64,
        };
        stored_size(self.after) - stored_size(self.before)
    }
}
