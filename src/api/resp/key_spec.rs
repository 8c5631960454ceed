//! Which of a command's arguments are keys.

use bytes::Bytes;

use super::table::{Call, Family};
use super::wire::number::parse_integer;

/// The keys that some commands work on.
#[derive(Clone, Debug, PartialEq)]
pub enum Keys {
    None,
    One(Bytes),
    /// Or a whole namespace, or the cluster's config.
    Several,
}

impl Keys {
    /// A command whose count of keys is wrong has none, since it fails before its first request.
    pub fn of(call: &Call) -> Self {
        let mut words = call.args.iter();
        if call.command.has_one_key() {
            return Self::among(words.take(1));
        }
        match call.command.name {
            "del" | "unlink" | "exists" | "touch" | "rename" | "renamenx" | "mget" | "sinter"
            | "sunion" | "sdiff" | "sinterstore" | "sunionstore" | "sdiffstore" => {
                Self::among(words)
            }
            "lcs" | "smove" | "zrangestore" | "lmove" | "rpoplpush" => Self::among(words.take(2)),
            "mset" | "msetnx" => Self::among(words.step_by(2)),
            "memory" | "object" => Self::among(words.skip(1).take(1)),
            "bitop" => Self::among(words.skip(1)),
            "msetex" => Self::counted(words, 2),
            "sintercard" | "zunion" | "zinter" | "zdiff" | "zintercard" | "zmpop" | "lmpop" => {
                Self::counted(words, 1)
            }
            "zunionstore" | "zinterstore" | "zdiffstore" => {
                Self::among(words.next().into_iter()).and(Self::counted(words, 1))
            }
            "eval" | "evalsha" | "fcall" | "eval_ro" | "evalsha_ro" | "fcall_ro" => {
                Self::counted(words.skip(1), 1)
            }
            "script" => Self::None,
            _ if call.command.family == Family::Connection => Self::None,
            _ => Self::Several,
        }
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, keys) | (keys, Self::None) => keys,
            (one, other) if one == other => one,
            _ => Self::Several,
        }
    }

    fn among<'a>(keys: impl Iterator<Item = &'a Bytes>) -> Self {
        keys.cloned().map(Self::One).fold(Self::None, Self::and)
    }

    /// The first word is the number of keys, each of which begins a group of `step` words.
    fn counted<'a>(mut words: impl Iterator<Item = &'a Bytes>, step: usize) -> Self {
        let count = words.next().and_then(|word| parse_integer(word));
        let count = count.and_then(|count| usize::try_from(count).ok());
        Self::among(words.step_by(step).take(count.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resp::table::parse;

    #[test]
    fn only_keys_count_as_keys() {
        let keys = |line: &'static str| {
            Keys::of(&parse(line.split(' ').map(Bytes::from).collect()).unwrap())
        };
        for line in [
            "SET k v",
            "DEL k k",
            "MSET k a k b",
            "MSETEX 2 k a k b NX",
            "BITOP NOT k k",
            "LMOVE k k LEFT RIGHT",
            "LMPOP 1 k LEFT",
            "ZUNIONSTORE k 1 k WEIGHTS 2",
            "EVAL s 1 k a",
        ] {
            assert_eq!(keys(line), Keys::One("k".into()), "{line}");
        }
        for line in [
            "DEL k l",
            "MSET k k l k",
            "RPOPLPUSH k l",
            "ZUNIONSTORE l 1 k",
            "COPY k k DB 1",
            "FLUSHDB",
            "FUNCTION FLUSH",
        ] {
            assert_eq!(keys(line), Keys::Several, "{line}");
        }
        for line in ["PING k", "SELECT 1", "EVAL s 0 k", "LMPOP -1 k LEFT"] {
            assert_eq!(keys(line), Keys::None, "{line}");
        }
    }
}
