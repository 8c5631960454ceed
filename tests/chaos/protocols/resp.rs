//! Through the Redis protocol.

use std::time::Duration;

use ringkv::Error;
use ringkv_sim::judge::{Kind, Outcome, Task, Told};

use super::{Order, done, failure, told, written};
use crate::common::Redis;
use crate::lab::{RESP_PORT, ip};

fn say(place: usize, command: &str) -> Result<String, Error> {
    let redis = Redis::connect((ip(place), RESP_PORT).into(), Duration::from_secs(6));
    let reply = redis.map_err(|error| failure(error, false))?.say(command);
    assert!(
        !reply.starts_with("-WRONGTYPE") && !reply.contains("syntax"),
        "{command:.80}: {reply}"
    );
    match reply.starts_with('-') || reply.ends_with("closed") {
        true => Err(failure(
            &reply,
            reply.ends_with("closed") || reply.contains("may have taken effect"),
        )),
        false => Ok(reply),
    }
}

/// It has no contexts, and hides siblings.
pub fn send(
    place: usize,
    Order {
        kind,
        key,
        value,
        context,
    }: &Order,
) -> Option<Result<Outcome, Error>> {
    let command = match (kind, context) {
        (Kind::Put, None) => format!("SET {key} \"{}\"", value.escape_ascii()),
        (Kind::Delete, None) => format!("DEL {key}"),
        _ => return None,
    };
    Some(say(place, &command).map(|_| written(String::new())))
}

pub fn perform(place: usize, key: &str, task: &Task) -> Option<Result<Told, Error>> {
    let command = match task {
        Task::Insert(member) => format!("SADD {key} {member}"),
        Task::Discard(member) => format!("SREM {key} {member}"),
        Task::Members => format!("SMEMBERS {key}"),
        Task::Create(value) => format!("SET {key} {value} NX GET"),
        Task::Add(by) => format!("INCRBY {key} {by}"),
        Task::Peek => format!("GET {key}"),
        Task::Erase => format!("DEL {key}"),
        Task::Prolong => format!("EXPIRE {key} 1000000"),
        Task::Push(item, front) => format!("{}PUSH {key} {item}", if *front { 'L' } else { 'R' }),
        Task::Pop(front) => format!("{}POP {key}", if *front { 'L' } else { 'R' }),
        _ => return None,
    };
    Some(say(place, &command).map(|reply| {
        // An item that came over QUIC has padding after its number.
        let words = reply.split(' ').take(if *task == Task::Members {
            usize::MAX
        } else {
            1
        });
        let numbers = words
            .filter(|word| !matches!(*word, "nil" | ""))
            .map(|word| word.parse().unwrap());
        match task {
            Task::Insert(_) | Task::Discard(_) | Task::Push(..) => done(),
            Task::Erase | Task::Prolong => Told {
                met: reply == "1",
                ..done()
            },
            Task::Create(_) => Told {
                met: reply == "nil",
                ..told(numbers.collect())
            },
            Task::Pop(_) => Told {
                met: true,
                ..told(numbers.collect())
            },
            _ => told(numbers.collect()),
        }
    }))
}
