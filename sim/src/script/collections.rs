//! Reads the requests on maps, sets and counters, such as `map cart put milk 2`.

use ringkv::Type;

use super::words::{Parsed, Words, number, time};
use crate::collections::{CollectionRequest, CollectionWorkload, ElementOp, Life, Write};

/// Reads what follows `map KEY`, `set KEY`, `counter KEY` or `key KEY`.
pub fn request(noun: &str, words: &mut Words) -> Parsed<CollectionRequest> {
    use CollectionRequest::*;
    let verb = words.next("what to do with the key")?;
    let of = match noun {
        "map" => Type::Map,
        "set" => Type::Set,
        "counter" => Type::Counter,
        _ => Type::Value,
    };
    Ok(match (of, verb) {
        (Type::Value, "describe") => Describe,
        (Type::Value, "ttl") => DescribeEnd,
        (Type::Value, "scan") => Scan,
        (Type::Value, "delete") => Delete,
        (Type::Value, "flush") => Flush,
        (Type::Value, "expire") => Expire(life(words)?),
        (Type::Value, "put") => PutValue(amount(words)?),
        (Type::Value, "get") | (Type::Counter, "count") | (Type::Map | Type::Set, "list") => {
            Contents(of)
        }
        (Type::Value, _) => return Err(unknown(noun, verb)),

        (_, "clear") => Clear(of),
        (_, "lifetime") => Lifetime(of, life(words)?),
        (Type::Counter, "add") => Increment(amount(words)?, words.setting("ttl", time)?),
        (Type::Counter, _) => return Err(unknown(noun, verb)),
        (_, "length") => Length(of),

        _ => {
            let name = words.next("the element")?.to_owned();
            let op = element_op(of, verb, words)?.ok_or_else(|| unknown(noun, verb))?;
            Element(of, name, op)
        }
    })
}

pub fn workload(word: &str) -> Parsed<CollectionWorkload> {
    let all = CollectionWorkload::ALL;
    let found = all.into_iter().find(|each| each.to_string() == word);
    found.ok_or_else(|| {
        let names = all.map(|each| each.to_string());
        format!("`{word}` is not one of {}", names.join(", "))
    })
}

/// `None` if elements of this type have no such verb.
fn element_op(of: Type, verb: &str, words: &mut Words) -> Parsed<Option<ElementOp>> {
    let value = |words: &mut Words| match of {
        Type::Map => amount(words),
        _ => Ok(0),
    };
    let write = |words: &mut Words| {
        Parsed::Ok(Write {
            value: value(words)?,
            ttl: words.setting("ttl", time)?,
        })
    };
    Ok(Some(match (of, verb) {
        (_, "get") => ElementOp::Get,
        (_, "put") => ElementOp::Put(write(words)?, words.setting("lifetime", time)?),
        (_, "remove") => ElementOp::Remove,
        (_, "assign") => ElementOp::Assign(value(words)?),
        (_, "unassign") => ElementOp::Unassign,
        (Type::Set, "claim") => ElementOp::Claim,
        (Type::Map, "touch") => ElementOp::Touch(time(words.next("the time")?)?),
        (Type::Map, "expire") => ElementOp::Expire(time(words.next("the time")?)?),
        (Type::Map, "renew") => ElementOp::Renew(time(words.next("the time")?)?),
        (Type::Map, "read") => ElementOp::Read,
        (Type::Map, "create") => ElementOp::Create(value(words)?),
        (Type::Map, "update") => ElementOp::Update(write(words)?),
        (Type::Map, "add") => ElementOp::Add(value(words)?),
        _ => return Ok(None),
    }))
}

fn amount(words: &mut Words) -> Parsed<i64> {
    number(-1 << 40..=1 << 40)(words.next("the number")?)
}

fn life(words: &mut Words) -> Parsed<Life> {
    match words.next("the time, or `none`")? {
        "none" => Ok(Life::Forever),
        word => time(word).map(Life::For),
    }
}

fn unknown(noun: &str, verb: &str) -> String {
    format!("`{verb}` is nothing that can be done to a {noun}")
}
