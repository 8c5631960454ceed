//! Requests over RESP, the Redis protocol.

use std::time::Duration;

use ringkv::{Applied, Error};
use ringkv_sim::judge::{Completion, Invocation, Kind, Outcome};

use super::message::{ValueRequest, done, failure, found, written};
use crate::cluster::{RESP_PORT, ip};
use crate::common::{Redis, SECRET};

pub fn say(id: usize, command: &str) -> Result<String, Error> {
    let redis = Redis::connect((ip(id), RESP_PORT).into(), Duration::from_secs(6));
    let mut redis = redis.map_err(|error| failure(error, Applied::No))?;
    // In one piece, so that a frozen node has the command too.
    let reply = match redis.say(&format!("AUTH {SECRET}\r\n{command}")).as_str() {
        "closed" => "closed".into(),
        _ => redis.reply(),
    };
    assert!(
        !reply.starts_with("-WRONGTYPE") && !reply.contains("syntax"),
        "{command:.80}: {reply}"
    );
    checked(reply)
}

/// Turns an error reply, or the lack of any reply, into an error that says if the command may have been applied.
pub fn checked(reply: String) -> Result<String, Error> {
    // A negative number begins alike.
    let is_error = reply
        .strip_prefix('-')
        .is_some_and(|rest| rest.starts_with(char::is_uppercase));
    if reply.ends_with("closed") || (is_error && reply.contains("may have taken effect")) {
        Err(failure(&reply, Applied::Unknown))
    } else if is_error {
        Err(failure(&reply, Applied::No))
    } else {
        Ok(reply)
    }
}

/// RESP has no causal contexts and hides siblings, so it can express only writes without a context.
pub fn send(id: usize, request: &ValueRequest) -> Option<Result<Outcome, Error>> {
    let ValueRequest {
        kind,
        key,
        value,
        context,
        ..
    } = request;
    let command = match (kind, context) {
        (Kind::Put, None) => format!("SET {key} \"{}\"", value.escape_ascii()),
        (Kind::Delete, None) => format!("DEL {key}"),
        _ => return None,
    };
    Some(say(id, &command).map(|_| written(String::new())))
}

pub fn send_typed(
    id: usize,
    key: &str,
    invocation: &Invocation,
) -> Option<Result<Completion, Error>> {
    let command = match invocation {
        Invocation::Insert(member) => format!("SADD {key} {member}"),
        Invocation::Discard(member) => format!("SREM {key} {member}"),
        Invocation::Members => format!("SMEMBERS {key}"),
        Invocation::Create(value) => format!("SET {key} {value} NX GET"),
        Invocation::Add(by) => format!("INCRBY {key} {by}"),
        Invocation::Peek => format!("GET {key}"),
        Invocation::Erase => format!("DEL {key}"),
        Invocation::Prolong => format!("EXPIRE {key} 1000000"),
        Invocation::Push(item, front) => {
            format!("{}PUSH {key} {item}", if *front { 'L' } else { 'R' })
        }
        Invocation::Pop(front) => format!("{}POP {key}", if *front { 'L' } else { 'R' }),
        _ => return None,
    };
    Some(say(id, &command).map(|reply| interpret(invocation, &reply)))
}

fn interpret(invocation: &Invocation, reply: &str) -> Completion {
    // An item that came over QUIC has padding after its number.
    let words = reply
        .split(' ')
        .take(if *invocation == Invocation::Members {
            usize::MAX
        } else {
            1
        });
    let numbers = words
        .filter(|word| !matches!(*word, "nil" | ""))
        .map(|word| word.parse().unwrap());
    match invocation {
        Invocation::Insert(_) | Invocation::Discard(_) | Invocation::Push(..) => done(),
        Invocation::Erase | Invocation::Prolong => Completion {
            met: reply == "1",
            ..done()
        },
        Invocation::Create(_) => Completion {
            met: reply == "nil",
            ..found(numbers.collect())
        },
        Invocation::Pop(_) => Completion {
            met: true,
            ..found(numbers.collect())
        },
        _ => found(numbers.collect()),
    }
}
