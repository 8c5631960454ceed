//! The families of commands that background clients draw.
//!
//! A family works on one *subject* at a time: a key, or a few keys that its commands connect. Every
//! item, value and increment is unique, so that a checker can tell which command it came from.

use std::fmt;

use super::Command;
use crate::rng::Rng;

/// Adds `ARGV[1]` to a number, by a read and a write.
const ADDING_SCRIPT: &str = "local sum = (redis.call('GET', KEYS[1]) or 0) + ARGV[1] \
    redis.call('SET', KEYS[1], sum, 'KEEPTTL') return sum";
/// About a century in seconds, so that no wrong clock reaches an expiry.
const LONG_TTL: usize = 3_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    /// A string that is a number.
    Numbers,
    /// Any other string.
    Texts,
    Lists,
    Zsets,
    /// One field of a hash, which is a number.
    Fields,
    /// Two lists, between which items move.
    Queues,
    /// Two sets, between which members move.
    Sets,
    /// A set that is emptied as a whole, while members are added.
    SetDrains,
    /// The same with a hash.
    HashDrains,
    /// Strings that are written, deleted and read together.
    Batches,
}

/// What a client sends for one reply: a command, or the commands of a `MULTI` block.
pub type Block = Vec<Command>;

impl Family {
    pub const ALL: [Self; 10] = [
        Self::Numbers,
        Self::Texts,
        Self::Lists,
        Self::Zsets,
        Self::Fields,
        Self::Queues,
        Self::Sets,
        Self::SetDrains,
        Self::HashDrains,
        Self::Batches,
    ];

    /// The commands that it draws, each with its weight, and `;` between those of a block.
    ///
    /// `@` stands for the subject, `$n` for a new number, `$old` for an item that was added lately,
    /// and `$a` and `$b` for the subject's two keys in either order.
    pub fn templates(self) -> &'static [(usize, &'static str)] {
        match self {
            Self::Numbers => &[
                (4, "INCRBY @ $n"),
                (3, "INCRBYFLOAT @ $n"),
                (3, "EVAL $script 1 @ $n"),
                (1, "SETNX @ $n"),
                (1, "SET @ $n KEEPTTL"),
                (1, "GETEX @ EX $ttl"),
                (1, "GETDEL @"),
                (2, "GET @; DEL @"),
                (1, "DEL @"),
                (1, "EXPIRE @ $ttl"),
                (1, "TTL @"),
                (2, "GET @"),
            ],
            Self::Texts => &[
                (3, "APPEND @ t$n"),
                (3, "SETRANGE @ 1 r$n"),
                (2, "SETBIT @ 7 $bit"),
                (2, "SET @ s$n NX"),
                (1, "GETSET @ s$n"),
                (2, "GETDEL @"),
                (1, "DEL @"),
                (2, "GET @"),
            ],
            Self::Lists => &[
                (5, "RPUSH @ i$n"),
                (2, "LPUSH @ i$n"),
                (2, "LPOP @"),
                (1, "RPOP @"),
                (1, "RPOPLPUSH @ @"),
                (2, "LRANGE @ 0 -1; DEL @"),
                (1, "DEL @"),
                (1, "EXPIRE @ $ttl"),
                (1, "TTL @"),
                (2, "LRANGE @ 0 -1"),
            ],
            Self::Zsets => &[
                (6, "ZADD @ $n $n"),
                (3, "ZPOPMIN @"),
                (1, "ZREM @ $old"),
                (1, "ZRANGE @ 0 -1; DEL @"),
                (1, "DEL @"),
                (2, "ZRANGE @ 0 -1"),
            ],
            Self::Fields => &[
                (6, "HINCRBY @ f $n"),
                (2, "HINCRBYFLOAT @ f $n"),
                (2, "HSETNX @ f $n"),
                (1, "HSETEX @ KEEPTTL FIELDS 1 f $n"),
                (1, "HDEL @ f"),
                (1, "HGETDEL @ FIELDS 1 f"),
                (2, "HGETALL @; DEL @"),
                (2, "DEL @"),
                (2, "HEXPIRE @ $ttl FIELDS 1 f"),
                (2, "HTTL @ FIELDS 1 f"),
                (1, "HGET @ f"),
            ],
            Self::Queues => &[
                (10, "RPUSH $a i$n"),
                (8, "LMOVE $a $b LEFT RIGHT"),
                (2, "RPOPLPUSH $a $b"),
                (3, "LPOP $a"),
                (1, "LRANGE $a 0 -1; DEL $a"),
                (1, "RENAME $a @r$n"),
            ],
            Self::Sets => &[
                (4, "SADD $a i$n"),
                (8, "SMOVE $a $b $old"),
                (1, "SPOP $a"),
                (1, "SPOP $a 2"),
            ],
            Self::SetDrains => &[
                (8, "SADD $a i$n"),
                (3, "SMEMBERS $a; DEL $a"),
                (1, "SUNIONSTORE $a $a $b"),
                (2, "RENAME $a @r$n"),
            ],
            Self::HashDrains => &[
                (8, "HSET $a i$n x"),
                (3, "HGETALL $a; DEL $a"),
                (2, "RENAME $a @r$n"),
            ],
            Self::Batches => &[
                (3, "MSET @a v$n @b v$n @c v$n @d v$n"),
                (1, "DEL @a @b @c @d"),
                (3, "MGET @a @b @c @d"),
            ],
        }
    }

    /// `number` is unique in the run, and `old` is an item that was added to the subject lately.
    pub fn draw(self, rng: &Rng, subject: &str, number: usize, old: &str) -> Block {
        let weighted = self.templates().iter();
        let templates = weighted.flat_map(|&(weight, template)| vec![template; weight]);
        let template = rng.pick(&Vec::from_iter(templates)).unwrap_or_default();
        let [a, b] = rng.one_of([["@a", "@b"], ["@b", "@a"]]);
        let bit = rng.one_of(["0", "1"]);

        let fill = |word: &str| match word {
            "$script" => ADDING_SCRIPT.to_owned(),
            "$ttl" => (LONG_TTL + number).to_string(),
            "$old" => old.to_owned(),
            "$bit" => bit.to_owned(),
            "$a" => a.replace('@', subject),
            "$b" => b.replace('@', subject),
            _ => word
                .replace('@', subject)
                .replace("$n", &number.to_string()),
        };
        let commands = template.split("; ");
        commands
            .map(|command| command.split(' ').map(fill).collect())
            .collect()
    }

    /// The command that reads all of one of its keys.
    pub fn read_of(self, key: &str) -> Command {
        let template = match self {
            Self::Numbers | Self::Texts => "GET @",
            Self::Batches => "MGET @",
            Self::Lists | Self::Queues => "LRANGE @ 0 -1",
            Self::Zsets => "ZRANGE @ 0 -1",
            Self::Fields => "HGET @ f",
            Self::Sets | Self::SetDrains => "SMEMBERS @",
            Self::HashDrains => "HGETALL @",
        };
        template
            .split(' ')
            .map(|word| word.replace('@', key))
            .collect()
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
