//! The history of one plain value or map field: which of its writes replace which.

use std::collections::{BTreeMap, BTreeSet};

use ringkv::Ttl;

use super::clocks::any_clock;
use super::quorum::QuorumRules;
use crate::history::{History, Kind, Op};
use crate::world::Tag;

/// One key's part of a history.
pub struct ValueHistory<'a> {
    pub name: &'a str,
    pub history: &'a History,
    pub rules: QuorumRules<'a>,
    /// The requests on this key.
    tags: Vec<Tag>,
}

/// How a set of values fails to reflect an acknowledged write.
pub enum Miss {
    /// Neither the put nor a successor is there.
    Lacks(Tag),
    Keeps(StaleValue),
}

/// A value that is still there, although `write` replaced it.
pub struct StaleValue {
    pub value: Tag,
    pub write: Tag,
}

impl<'a> ValueHistory<'a> {
    /// The history of each key, in the order of their names.
    pub fn all(history: &'a History, n: usize) -> impl Iterator<Item = Self> {
        let mut keys = BTreeMap::<&str, Vec<Tag>>::new();
        for (index, op) in history.ops.iter().enumerate() {
            keys.entry(&op.key).or_default().push(Tag(index));
        }
        keys.into_iter().map(move |(name, tags)| Self {
            name,
            history,
            rules: QuorumRules { history, n },
            tags,
        })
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

    /// Whether the write is allowed to remove the value. With a causal context it may remove what
    /// that covers, and without one whatever was begun before it ended.
    pub fn may_replace(&self, write: &Op, value: Tag) -> bool {
        match write.basis {
            Some(basis) => self.covers(basis, value),
            None => self.op(value).began.tick < write.over_by(),
        }
    }

    /// Whether the write removes the value wherever it takes effect.
    pub fn must_replace(&self, write: &Op, value: Tag) -> bool {
        match write.basis {
            Some(basis) => self.covers(basis, value),
            None => self.rules.must_see(write, self.op(value)),
        }
    }

    /// Whether the write's time to live may have run out by the end of the read, or ever.
    fn may_have_expired(&self, write: &Op, read: Option<&Op>) -> bool {
        match (write.settings.ttl, read) {
            (Some(Ttl::For(ttl)), Some(read)) => {
                let [written, _] = any_clock(self.history, write);
                let [_, now] = any_clock(self.history, read);
                i128::from(now - written) >= ttl.as_micros() as i128
            }
            (ttl, _) => ttl.is_some(),
        }
    }

    /// Whether the request's causal context covers the value.
    fn covers(&self, request: Tag, value: Tag) -> bool {
        request == value
            || self
                .op(request)
                .values()
                .is_some_and(|values| values.contains(&value))
    }

    /// How the read's values fail to reflect a write that was acknowledged before the read began,
    /// if they do. Only the writes that are `required` count.
    pub fn missed(
        &self,
        read: &Op,
        values: &[Tag],
        required: impl Fn(&Op) -> bool,
    ) -> Option<Miss> {
        let required = |write: &Op| write.ended.tick < read.began.tick && required(write);
        if let Some(put) = self.lost_put(values, Some(read), required) {
            return Some(Miss::Lacks(put));
        }
        self.stale_value(values, required).map(Miss::Keeps)
    }

    /// One of the values that an acknowledged and `required` write has replaced.
    pub fn stale_value(
        &self,
        values: &[Tag],
        required: impl Fn(&Op) -> bool,
    ) -> Option<StaleValue> {
        let mut writes = self.acknowledged().filter(|(_, write)| required(write));
        writes.find_map(|(tag, write)| {
            let &value = values
                .iter()
                .find(|&&value| self.must_replace(write, value))?;
            Some(StaleValue { value, write: tag })
        })
    }

    /// An acknowledged and `required` put that is gone for no reason, from the values that `read`
    /// shows or else that the disks hold. Only writes that began before the read ended count.
    ///
    /// A write is accounted for if it is among the values, is a delete, may have expired, or may
    /// have been destroyed with its disks. So is any put that such a write may have replaced, and
    /// so on backward. What remains was lost.
    pub fn lost_put(
        &self,
        values: &[Tag],
        read: Option<&Op>,
        required: impl Fn(&Op) -> bool,
    ) -> Option<Tag> {
        let tick = read.map_or(u64::MAX, |read| read.ended.tick);
        let mut to_follow = Vec::new();
        let mut unaccounted = BTreeSet::new();
        for (tag, write) in self.writes_before(tick) {
            if values.contains(&tag)
                || write.kind == Kind::Delete
                || self.may_have_expired(write, read)
                || self.rules.may_be_lost_by(write, tick)
            {
                to_follow.push(write);
            } else {
                unaccounted.insert(tag);
            }
        }

        while let Some(write) = to_follow.pop() {
            let replaced: Vec<_> = match write.basis {
                Some(basis) => self.op(basis).values().unwrap_or(&[basis]).to_vec(),
                // Tags are in the order in which their writes began.
                None => unaccounted
                    .iter()
                    .copied()
                    .take_while(|&value| self.may_replace(write, value))
                    .collect(),
            };
            for value in replaced {
                if unaccounted.remove(&value) {
                    to_follow.push(self.op(value));
                }
            }
        }

        unaccounted
            .into_iter()
            .rfind(|&tag| self.op(tag).is_acknowledged() && required(self.op(tag)))
    }
}
