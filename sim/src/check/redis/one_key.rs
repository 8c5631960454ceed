//! Whether the commands on one string, list, sorted set or field are linearizable.
//!
//! The model is a small Redis that holds one key. A quorum read takes its place in the order as an
//! optimistic read does, and so does a `DEL` or `EXPIRE` that found nothing by one.

use super::Judgement;
use crate::check::search::{self, Call, Model, Role};
use crate::redis::{Command, Family, Reply};
use crate::redis_log::{Fate, RedisOp, Subject};
use crate::tally::Excuse;

/// What a key holds: nothing, one string, or items in order.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    items: Vec<String>,
    has_expiry: bool,
}

/// The commands of one call, each with the reply that it must get.
type Expected<'a> = Vec<(&'a Command, Option<&'a Reply>)>;

struct OneKey<'a> {
    family: Family,
    calls: Vec<Expected<'a>>,
}

/// A command with an excuse counts as one whose outcome is unknown.
pub fn judge(subject: &Subject, mut excuses: Vec<Option<Excuse>>) -> Judgement {
    let mut model = OneKey {
        family: subject.family,
        calls: Vec::new(),
    };
    let mut calls = Vec::new();
    let mut numbers = Vec::new();
    for (number, op) in subject.ops.iter().enumerate() {
        let Some(mut expected) = expected(op) else {
            continue;
        };
        if excuses[number].is_some() {
            expected.iter_mut().for_each(|(_, reply)| *reply = None);
        }
        let is_answered = expected.iter().all(|(_, reply)| reply.is_some());
        let role = if !op.is_write() || (is_answered && only_read(subject.family, op, &expected)) {
            Role::OptimisticRead
        } else {
            Role::Write
        };
        if !is_answered {
            excuses[number].get_or_insert(Excuse::FailedCommand);
        }
        if is_answered || role == Role::Write {
            calls.push(Call {
                role,
                began: op.began.tick,
                ended: is_answered.then_some(op.ended.tick),
            });
            model.calls.push(expected);
            numbers.push(number);
        }
    }

    match search::unexplained(&model, &calls) {
        Some(call) => Err(format!(
            "no order of the commands explains the reply to #{}",
            numbers[call]
        )),
        None => Ok(excuses),
    }
}

/// `None` if the call is known to have done nothing.
fn expected(op: &RedisOp) -> Option<Expected<'_>> {
    let first = &op.block[0];
    if !op.is_drain() {
        return match op.fate() {
            Fate::Answered(reply) => Some(vec![(first, Some(reply))]),
            Fate::Refused => None,
            Fate::Unknown => Some(vec![(first, None)]),
        };
    }
    let delete = &op.block[1];
    match op.drain_fates() {
        [Fate::Answered(read), Fate::Answered(deleted)] => {
            Some(vec![(first, Some(read)), (delete, Some(deleted))])
        }
        [Fate::Answered(read), Fate::Refused] => Some(vec![(first, Some(read))]),
        [_, Fate::Refused] => None,
        _ => Some(vec![(delete, None)]),
    }
}

/// Whether a write's replies say that it ended after its quorum read.
fn only_read(family: Family, op: &RedisOp, expected: &Expected) -> bool {
    let last_reply = expected.last().and_then(|&(_, reply)| reply);
    let found_nothing = last_reply == Some(&Reply::Integer(0));
    match op.verb() {
        _ if op.is_drain() => expected.len() == 1 || (family == Family::Fields && found_nothing),
        "DEL" | "HDEL" | "EXPIRE" => found_nothing,
        "HEXPIRE" => last_reply == Some(&Reply::Array(vec![Reply::Integer(-2)])),
        _ => false,
    }
}

impl Model for OneKey<'_> {
    type State = Key;

    fn step(&self, state: &Key, call: usize, _: usize) -> Vec<Key> {
        let mut key = state.clone();
        for &(command, reply) in &self.calls[call] {
            let modelled = key.run(command);
            if reply.is_some_and(|reply| !self.agrees(&command[0], &modelled, reply)) {
                return Vec::new();
            }
        }
        vec![key]
    }
}

impl OneKey<'_> {
    fn agrees(&self, verb: &str, modelled: &Reply, reply: &Reply) -> bool {
        match (verb, modelled, reply) {
            ("HTTL", Reply::Array(modelled), Reply::Array(reply)) if reply.len() == 1 => {
                self.agrees("TTL", &modelled[0], &reply[0])
            }
            // The model knows only whether there is an expiry.
            ("TTL", Reply::Integer(1), Reply::Integer(left)) => *left > 0,
            // Two racing deletes of a hash may both be told that they removed it.
            ("DEL", _, Reply::Integer(1)) if self.family == Family::Fields => true,
            _ => modelled == reply,
        }
    }
}

impl Key {
    fn run(&mut self, command: &Command) -> Reply {
        let argument = command[command.len() - 1].clone();
        let exists = !self.items.is_empty();
        let text = self.items.first().cloned().unwrap_or_default();
        let old = self.items.first().cloned().map_or(Reply::Nil, Reply::Text);
        let texts =
            |items: &[String]| Reply::Array(items.iter().cloned().map(Reply::Text).collect());
        let time_left = Reply::Integer(match (exists, self.has_expiry) {
            (false, _) => -2,
            (true, false) => -1,
            (true, true) => 1,
        });

        let reply = match command[0].as_str() {
            "GET" | "HGET" => old,
            "LRANGE" | "ZRANGE" => texts(&self.items),
            "HGETALL" if exists => texts(&["f".into(), text]),
            "HGETALL" => texts(&[]),
            "TTL" => time_left,
            "HTTL" => Reply::Array(vec![time_left]),

            "INCRBY" | "HINCRBY" | "EVAL" => Reply::Integer(self.add(&argument)),
            "INCRBYFLOAT" | "HINCRBYFLOAT" => Reply::Text(self.add(&argument).to_string()),
            "SETNX" | "HSETNX" if exists => Reply::Integer(0),
            "SETNX" | "HSETNX" => self.set(argument, Reply::Integer(1)),
            "SET" if exists && argument == "NX" => Reply::Nil,
            "SET" => self.set(command[2].clone(), Reply::Text("OK".into())),
            "HSETEX" => self.set(argument, Reply::Integer(1)),
            "GETEX" => {
                self.has_expiry = true;
                old
            }
            "GETSET" => {
                self.has_expiry = false;
                self.set(argument, old)
            }
            "APPEND" => self.splice(text.len(), &argument),
            "SETRANGE" => self.splice(1, &argument),
            // Bit 7 is the lowest of the first byte.
            "SETBIT" => {
                let byte = text.bytes().next().unwrap_or(0);
                let changed = char::from(byte & !1 | u8::from(argument == "1"));
                self.splice(0, &changed.to_string());
                Reply::Integer((byte & 1).into())
            }

            "DEL" | "HDEL" => self.clear(Reply::Integer(exists.into())),
            "GETDEL" => self.clear(old),
            "HGETDEL" => self.clear(Reply::Array(vec![old])),
            "EXPIRE" => {
                self.has_expiry = true;
                Reply::Integer(exists.into())
            }
            "HEXPIRE" => {
                self.has_expiry = true;
                Reply::Array(vec![Reply::Integer(if exists { 1 } else { -2 })])
            }
            verb => self.run_on_items(verb, argument),
        };
        self.has_expiry &= !self.items.is_empty();
        reply
    }

    /// A member of a sorted set is its own score.
    fn run_on_items(&mut self, verb: &str, argument: String) -> Reply {
        let items = &mut self.items;
        let length = items.len();
        match verb {
            "LPUSH" | "RPUSH" => {
                items.insert(if verb == "LPUSH" { 0 } else { length }, argument);
                Reply::Integer(length as i64 + 1)
            }
            "LPOP" | "RPOP" | "RPOPLPUSH" if length == 0 => Reply::Nil,
            "LPOP" => Reply::Text(items.remove(0)),
            "RPOP" => Reply::Text(items.remove(length - 1)),
            "RPOPLPUSH" => {
                items.rotate_right(1);
                Reply::Text(items[0].clone())
            }
            "ZADD" => {
                items.push(argument);
                items.sort_by_key(|member| number(member));
                Reply::Integer(1)
            }
            "ZREM" => {
                items.retain(|member| *member != argument);
                Reply::Integer((length - items.len()) as i64)
            }
            "ZPOPMIN" if length == 0 => Reply::Array(Vec::new()),
            "ZPOPMIN" => Reply::Array(vec![Reply::Text(items.remove(0)); 2]),
            _ => unreachable!("no family draws {verb} on one key"),
        }
    }

    fn add(&mut self, by: &str) -> i64 {
        let sum = self.items.first().map_or(0, |text| number(text)) + number(by);
        self.items = vec![sum.to_string()];
        sum
    }

    fn set(&mut self, text: String, reply: Reply) -> Reply {
        self.items = vec![text];
        reply
    }

    fn clear(&mut self, reply: Reply) -> Reply {
        self.items.clear();
        reply
    }

    /// Writes over a part of the string, which grows as needed. Replies with its length.
    fn splice(&mut self, offset: usize, part: &str) -> Reply {
        let mut text = self.items.pop().unwrap_or_default();
        let end = offset + part.len();
        text += &"\0".repeat(end.saturating_sub(text.len()));
        text.replace_range(offset..end, part);
        let length = Reply::Integer(text.len() as i64);
        self.set(text, length)
    }
}

fn number(text: &str) -> i64 {
    text.parse().expect("the model holds only what was drawn")
}
