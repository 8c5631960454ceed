//! Which of a command's arguments are keys.

use bytes::Bytes;

use super::commands::blocking_pops::BlockingPop;
use super::commands::streams::StreamRead;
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
    pub fn of(call: &Call) -> Self {
        let Some(keys) = named_keys(call) else {
            return Self::Several;
        };
        keys.into_iter().map(Self::One).fold(Self::None, Self::and)
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, keys) | (keys, Self::None) => keys,
            (one, other) if one == other => one,
            _ => Self::Several,
        }
    }
}

/// `None` for a command that may use others than it names. One whose count of keys is wrong has none,
/// since it fails before its first request.
pub fn named_keys(call: &Call) -> Option<Vec<Bytes>> {
    let mut words = call.args.iter().cloned();
    if call.command.has_one_key() {
        return Some(words.take(1).collect());
    }
    Some(match call.command.name {
        "del" | "unlink" | "exists" | "touch" | "rename" | "renamenx" | "mget" | "sinter"
        | "sunion" | "sdiff" | "sinterstore" | "sunionstore" | "sdiffstore" | "pfcount"
        | "pfmerge" => words.collect(),
        "lcs" | "smove" | "zrangestore" | "lmove" | "rpoplpush" => words.take(2).collect(),
        "restore" => words.take(1).collect(),
        "mset" | "msetnx" => words.step_by(2).collect(),
        "memory" | "object" | "xgroup" | "xinfo" => words.skip(1).take(1).collect(),
        "bitop" => words.skip(1).collect(),
        "msetex" => counted(words, 2),
        "sintercard" | "zunion" | "zinter" | "zdiff" | "zintercard" | "zmpop" | "lmpop" => {
            counted(words, 1)
        }
        "zunionstore" | "zinterstore" | "zdiffstore" => {
            words.next().into_iter().chain(counted(words, 1)).collect()
        }
        "eval" | "evalsha" | "fcall" | "eval_ro" | "evalsha_ro" | "fcall_ro" => {
            counted(words.skip(1), 1)
        }
        "xread" | "xreadgroup" => {
            StreamRead::parse(call.args.clone()).map_or(Vec::new(), |it| it.keys())
        }
        _ if call.command.is_blocking_pop() => {
            BlockingPop::parse(call.args.clone()).map_or(Vec::new(), BlockingPop::named_keys)
        }
        "script" | "pubsub" => Vec::new(),
        _ if call.command.family == Family::Connection => Vec::new(),
        _ => return None,
    })
}

/// The first word is the number of keys, each of which begins a group of `step` words.
fn counted(mut words: impl Iterator<Item = Bytes>, step: usize) -> Vec<Bytes> {
    let count = words.next().and_then(|word| parse_integer(&word));
    let count = count.and_then(|count| usize::try_from(count).ok());
    words.step_by(step).take(count.unwrap_or(0)).collect()
}
