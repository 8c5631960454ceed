//! The blocking pops and moves, as far as they do not block: one try, which is all that they get in a block or a
//! script. A connection that is told null waits, and tries again.

use std::time::Duration;

use bytes::Bytes;

use super::lists::MultiPop;
use super::{lists, moves, sorted_sets};
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_double;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::Type;

/// A blocking command, taken apart.
pub struct BlockingPop {
    command: &'static str,
    /// Those that it pops from, in order.
    pub keys: Vec<Bytes>,
    /// What follows the keys, without the timeout.
    rest: Vec<Bytes>,
    /// `None` waits for ever.
    pub timeout: Option<Duration>,
}

impl BlockingPop {
    pub fn parse(mut args: Args) -> Outcome<Self> {
        let command = args.command;
        let (keys, rest, timeout) = if command.ends_with("mpop") {
            let timeout = args.bytes()?;
            let ends = if command == "blmpop" {
                ["LEFT", "RIGHT"]
            } else {
                ["MAX", "MIN"]
            };
            let keys = MultiPop::parse(args.clone(), ends)?.keys;
            let rest = args.rest().split_off(1 + keys.len());
            (keys, rest, timeout)
        } else {
            let mut keys = args.rest();
            let timeout = keys.pop().unwrap_or_default();
            let is_move = matches!(command, "blmove" | "brpoplpush");
            let rest = keys.split_off(if is_move { 1 } else { keys.len() });
            let mut ends = Args::new(command, rest.get(1..).unwrap_or_default().to_vec());
            while !ends.is_empty() {
                ends.either("LEFT", "RIGHT")?;
            }
            (keys, rest, timeout)
        };
        Ok(Self {
            command,
            keys,
            rest,
            timeout: parse_timeout(&timeout)?,
        })
    }

    pub fn pops_from(&self) -> Type {
        if self.command.starts_with("bz") {
            Type::SortedSet
        } else {
            Type::List
        }
    }

    /// The words of the same command on one of its keys.
    pub fn on_key(&self, key: &Bytes) -> Vec<Bytes> {
        let name = Bytes::from(self.command);
        let timeout = Bytes::from("0");
        if self.command.ends_with("mpop") {
            [&[name, timeout, "1".into(), key.clone()], &self.rest[..]].concat()
        } else {
            [&[name, key.clone()], &self.rest[..], &[timeout]].concat()
        }
    }

    /// The keys, and a move's destination.
    pub fn named_keys(mut self) -> Vec<Bytes> {
        if matches!(self.command, "blmove" | "brpoplpush") {
            self.keys.extend(self.rest.into_iter().take(1));
        }
        self.keys
    }
}

pub async fn try_once(session: &Session, args: Args) -> Outcome {
    let BlockingPop {
        command,
        keys,
        rest,
        ..
    } = BlockingPop::parse(args)?;
    // The plain command's name lacks the `B`.
    let plain = |words: Vec<Bytes>| Args::new(&command[1..], words);
    let counted = || [&[keys.len().to_string().into()], &keys[..], &rest].concat();
    match command {
        "blmove" | "brpoplpush" => {
            return moves::list_item(session, plain([keys, rest].concat())).await;
        }
        "blmpop" => return lists::pop_first(session, plain(counted())).await,
        "bzmpop" => return sorted_sets::pop_first(session, plain(counted())).await,
        _ => {}
    }
    for key in keys {
        let pop = plain(vec![key.clone()]);
        let popped = match command {
            "blpop" | "brpop" => lists::pop(session, pop).await?,
            _ => sorted_sets::pop(session, pop).await?,
        };
        match popped {
            Reply::Bulk(item) => return Ok(Reply::array([key, item])),
            Reply::Array(scored) if !scored.is_empty() => {
                return Ok(Reply::Array([vec![key.into()], scored].concat()));
            }
            _ => {}
        }
    }
    Ok(Reply::NullArray)
}

/// Seconds, with a fraction. Redis rounds them up to milliseconds.
fn parse_timeout(word: &[u8]) -> Outcome<Option<Duration>> {
    let seconds = parse_double(word);
    let seconds = seconds.ok_or_else(|| Fault::new("timeout is not a float or out of range"))?;
    let millis = (seconds * 1000.0).ceil();
    if millis >= i64::MAX as f64 {
        return Err(Fault::new("timeout is out of range"));
    }
    if millis < 0.0 {
        return Err(Fault::new("timeout is negative"));
    }
    Ok((millis > 0.0).then(|| Duration::from_millis(millis as u64)))
}
