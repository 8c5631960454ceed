//! The Redis commands that background clients sent, and what came back.

use std::collections::{BTreeMap, BTreeSet};

use ringkv::Applied;

use crate::history::Moment;
use crate::redis::{Block, Family, Reply};
use crate::rng::Rng;
use crate::world::{MachineId, Unanswered};

/// Clients leave a subject once it has had this many commands.
const MAX_OPS: usize = 40;
/// They also leave it once so many have an unknown outcome. Each multiplies the orders that a
/// checker must try, or excuses an item.
const MAX_IN_DOUBT: usize = 4;
/// A command on an old item takes one of this many that were added last.
const RECENT_ITEMS: usize = 2;

#[derive(Default)]
pub struct RedisLog {
    pub subjects: Vec<Subject>,
    /// For each family, the index of the subject that its clients work on.
    current: BTreeMap<Family, usize>,
    drawn: usize,
}

/// A key, or a few keys that commands connect. Each key begins with the subject's name.
pub struct Subject {
    pub family: Family,
    pub name: String,
    /// In the order in which they began.
    pub ops: Vec<RedisOp>,
    /// Whether all of its keys have been read with no command under way. None follows.
    pub is_audited: bool,
}

/// One command or `MULTI` block, from its start to its reply.
pub struct RedisOp {
    pub block: Block,
    pub via: MachineId,
    pub began: Moment,
    pub ended: Moment,
    /// For a block, that of `EXEC`. `None` while it is under way.
    pub reply: Option<Result<Reply, Unanswered>>,
    /// Whether some node was still at level 1 when it began.
    pub is_before_upgrade: bool,
}

/// What a client can conclude from a reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate<'a> {
    Answered(&'a Reply),
    /// It changed nothing.
    Refused,
    Unknown,
}

impl RedisLog {
    /// Draws a command, and returns it with the index of its subject.
    pub fn draw(&mut self, family: Family, rng: &Rng) -> (usize, Block) {
        let current = self.current.get(&family).copied();
        let index = current
            .filter(|&index| self.subjects[index].is_open())
            .unwrap_or_else(|| {
                self.subjects.push(Subject {
                    family,
                    name: format!("{family}{}_", self.subjects.len()),
                    ops: Vec::new(),
                    is_audited: false,
                });
                self.subjects.len() - 1
            });
        self.current.insert(family, index);

        self.drawn += 1;
        let subject = &self.subjects[index];
        let items = subject.ops.iter().rev().filter_map(RedisOp::added_item);
        let old = rng.pick(&Vec::from_iter(items.take(RECENT_ITEMS)));
        (
            index,
            family.draw(rng, &subject.name, self.drawn, old.unwrap_or("none")),
        )
    }
}

impl Subject {
    /// Every key that a command has named.
    pub fn keys(&self) -> BTreeSet<&str> {
        let words = self.ops.iter().flat_map(|op| op.block.iter().flatten());
        words
            .map(String::as_str)
            .filter(|word| word.starts_with(&self.name))
            .collect()
    }

    fn is_open(&self) -> bool {
        let in_doubt = self
            .ops
            .iter()
            .filter(|op| op.is_write() && op.fate() == Fate::Unknown);
        !self.is_audited && self.ops.len() < MAX_OPS && in_doubt.count() < MAX_IN_DOUBT
    }
}

impl RedisOp {
    /// The name of its first command.
    pub fn verb(&self) -> &str {
        &self.block[0][0]
    }

    /// A word of its first command, of which the name is number 0.
    pub fn word(&self, index: usize) -> &str {
        &self.block[0][index]
    }

    /// Whether it is a block, all of which read a key and then delete it.
    pub fn is_drain(&self) -> bool {
        self.block.len() > 1
    }

    pub fn is_write(&self) -> bool {
        const READS: [&str; 9] = [
            "GET", "MGET", "TTL", "LRANGE", "ZRANGE", "HGET", "HGETALL", "HTTL", "SMEMBERS",
        ];
        self.is_drain() || !READS.contains(&self.verb())
    }

    /// The item, member or field that it adds to a collection.
    pub fn added_item(&self) -> Option<&str> {
        matches!(self.verb(), "RPUSH" | "SADD" | "HSET" | "ZADD").then(|| self.word(2))
    }

    pub fn fate(&self) -> Fate<'_> {
        match &self.reply {
            Some(Ok(reply)) => Fate::of(reply),
            Some(Err(Unanswered::NotRunning)) => Fate::Refused,
            Some(Err(_)) | None => Fate::Unknown,
        }
    }

    /// The fates of a drain's read and of its delete.
    pub fn drain_fates(&self) -> [Fate<'_>; 2] {
        match self.fate() {
            Fate::Answered(Reply::Array(replies)) if replies.len() == 2 => {
                [Fate::of(&replies[0]), Fate::of(&replies[1])]
            }
            whole => [whole; 2],
        }
    }

    /// The command and its reply in a line, given the machines' names.
    pub fn describe(&self, names: &[String]) -> String {
        let commands = Vec::from_iter(self.block.iter().map(|command| command.join(" ")));
        let reply = match &self.reply {
            Some(Ok(reply)) => reply.to_string().escape_debug().to_string(),
            Some(Err(why)) => format!("no reply ({why:?})"),
            None => "no reply yet".into(),
        };
        let latency = self.ended.time - self.began.time;
        format!(
            "{} via {} -> {reply}, in {latency:?}",
            commands.join("; "),
            names[self.via]
        )
    }
}

impl<'a> Fate<'a> {
    fn of(reply: &'a Reply) -> Self {
        match reply.applied() {
            None => Self::Answered(reply),
            Some(Applied::No) => Self::Refused,
            Some(Applied::Unknown) => Self::Unknown,
        }
    }
}
