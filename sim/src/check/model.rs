//! Which of one key's writes replace which.

use std::collections::{BTreeMap, BTreeSet};

use ringkv::Quorum;

use crate::history::{History, Kind, Op};
use crate::world::Tag;

/// One key's part of a history.
pub struct Key<'a> {
    pub name: &'a str,
    pub history: &'a History,
    tags: Vec<Tag>,
    n: usize,
}

/// How a set of values fails to reflect an acknowledged write.
pub enum Miss {
    /// Neither the put nor a successor is there.
    Lacks(Tag),
    /// A value is there that the write replaced.
    Keeps { value: Tag, write: Tag },
}

impl<'a> Key<'a> {
    pub fn all(history: &'a History, n: usize) -> impl Iterator<Item = Self> {
        let mut keys = BTreeMap::<&str, Vec<Tag>>::new();
        for (index, op) in history.ops.iter().enumerate() {
            keys.entry(&op.key).or_default().push(Tag(index));
        }
        keys.into_iter().map(move |(name, tags)| Self {
            name,
            history,
            tags,
            n,
        })
    }

    /// No key, for the rules that hold on all.
    pub fn rules(history: &'a History, n: usize) -> Self {
        Self {
            name: "",
            history,
            tags: Vec::new(),
            n,
        }
    }

    pub fn op(&self, tag: Tag) -> &'a Op {
        &self.history.ops[tag.0]
    }

    pub fn ops(&self) -> impl DoubleEndedIterator<Item = (Tag, &'a Op)> {
        self.tags.iter().map(|&tag| (tag, self.op(tag)))
    }

    pub fn reads(&self) -> impl Iterator<Item = (Tag, &'a Op, &'a [Tag])> {
        self.ops()
            .filter_map(|(tag, op)| Some((tag, op, op.values()?)))
    }

    pub fn acknowledged(&self) -> impl Iterator<Item = (Tag, &'a Op)> {
        self.ops().filter(|(_, op)| op.is_acknowledged())
    }

    /// The writes that may have taken effect, and began before the tick.
    pub fn writes_before(&self, tick: u64) -> impl DoubleEndedIterator<Item = (Tag, &'a Op)> {
        self.ops().filter(move |(_, op)| {
            op.kind != Kind::Get && op.may_have_happened() && op.began.tick < tick
        })
    }

    /// How many nodes must have had the write when it was acknowledged.
    pub fn copies_promised(&self, write: &Op) -> usize {
        size(
            write.settings.w,
            write.began.replicas.min(write.ended.replicas),
        )
    }

    /// Whether so many disks were destroyed that every acknowledging copy may be among them.
    pub fn may_be_lost(&self, write: &Op) -> bool {
        let eras = &self.history.eras[write.began.era..];
        eras[0].lost.len() >= self.copies_promised(write)
            || eras.iter().any(|era| era.lost.len() >= self.n)
    }

    /// Whether promise 3 says that `reader` meets a copy of the write. A write without a context
    /// is a reader too.
    pub fn must_see(&self, reader: &Op, write: &Op) -> bool {
        let (r, w) = (
            size(reader.settings.r, self.n),
            size(write.settings.w, self.n),
        );
        let majorities = 2 * r.min(w) > self.n;
        let one_ring = write.began.calm.is_some() && write.began.calm == reader.ended.calm;
        // Only a read's answer tells whether a stand-in counted toward R.
        let sloppy_read = if reader.kind == Kind::Get {
            reader.used_stand_in()
        } else {
            reader.settings.sloppy
        };
        write.is_acknowledged()
            && write.ended.tick < reader.began.tick
            && (majorities || r + w > self.n && one_ring)
            && !(sloppy_read || write.used_stand_in())
            && !self.may_be_lost(write)
            && !self.history.eras[reader.began.era].rolled_back
    }

    /// Whether the write is allowed to remove the value.
    pub fn may_replace(&self, write: &Op, value: Tag) -> bool {
        match write.basis {
            Some(basis) => self.showed(basis, value),
            None => self.op(value).began.tick < write.over_by(),
        }
    }

    /// Whether the write removes the value wherever it takes effect.
    pub fn must_replace(&self, write: &Op, value: Tag) -> bool {
        match write.basis {
            Some(basis) => self.showed(basis, value),
            None => self.must_see(write, self.op(value)),
        }
    }

    /// Whether the request's context stands for the value.
    fn showed(&self, request: Tag, value: Tag) -> bool {
        request == value
            || self
                .op(request)
                .values()
                .is_some_and(|values| values.contains(&value))
    }

    /// The first acknowledged write that is `owed` and that the read's values do not reflect.
    pub fn missed(&self, read: &Op, values: &[Tag], owed: impl Fn(&Op) -> bool) -> Option<Miss> {
        let owed = |write: &Op| write.ended.tick < read.began.tick && owed(write);
        let lacking = self.lacking(values, read.ended.tick, owed).map(Miss::Lacks);
        lacking.or_else(|| {
            self.outlived(values, owed)
                .map(|(value, write)| Miss::Keeps { value, write })
        })
    }

    /// A value that an `owed` write replaced, with that write.
    pub fn outlived(&self, values: &[Tag], owed: impl Fn(&Op) -> bool) -> Option<(Tag, Tag)> {
        self.acknowledged()
            .filter(|(_, write)| owed(write))
            .find_map(|(tag, write)| {
                values
                    .iter()
                    .find(|&&value| self.must_replace(write, value))
                    .map(|&value| (value, tag))
            })
    }

    /// An `owed` put from which no chain of replacements leads to one of the values, to a delete or expiry, or
    /// to a write that was destroyed with its disks. Only writes that began before the tick count.
    pub fn lacking(&self, values: &[Tag], tick: u64, owed: impl Fn(&Op) -> bool) -> Option<Tag> {
        let ends_chain = |&(tag, write): &(Tag, &Op)| {
            write.kind == Kind::Delete
                || write.settings.ttl.is_some()
                || values.contains(&tag)
                || self.may_be_lost(write)
        };
        let mut successors: Vec<_> = self
            .writes_before(tick)
            .filter(ends_chain)
            .map(|(_, write)| write)
            .collect();
        let mut open: BTreeSet<_> = self
            .writes_before(tick)
            .filter(|put| !ends_chain(put))
            .map(|(tag, _)| tag)
            .collect();
        while let Some(write) = successors.pop() {
            let replaced: Vec<_> = match write.basis {
                Some(basis) => self.op(basis).values().unwrap_or(&[basis]).to_vec(),
                None => open
                    .iter()
                    .copied()
                    .take_while(|&value| self.may_replace(write, value))
                    .collect(),
            };
            successors.extend(
                replaced
                    .into_iter()
                    .filter(|value| open.remove(value))
                    .map(|value| self.op(value)),
            );
        }
        open.into_iter()
            .rfind(|&tag| self.op(tag).is_acknowledged() && owed(self.op(tag)))
    }
}

fn size(quorum: Quorum, replicas: usize) -> usize {
    match quorum {
        Quorum::Majority => replicas / 2 + 1,
        Quorum::All => replicas,
        Quorum::Count(count) => count.into(),
    }
}
