//! `EVAL`, `EVALSHA` and `SCRIPT`.
//!
//! A script runs on a local copy of its one string key, and what it leaves there is written as one
//! conditional write. If the key changed meanwhile, the script runs again.

use bytes::Bytes;

use super::lua::{self, Invocation, Program, Resolver};
use super::slot::Slot;
use super::slot_requests;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply, printable};

const MAX_SOURCE: usize = 64 << 10;

pub async fn eval(session: &Session, mut args: Args, resolver: Resolver) -> Outcome {
    let source = if args.command == "eval" {
        let source = args.bytes()?;
        cache(session, &source)?;
        source
    } else {
        let cached = session.shared().scripts.get(&cache_key(&args.bytes()?));
        cached.ok_or(Fault("NOSCRIPT No matching script.".into()))?
    };
    run(session, Program::Script(source), args, resolver).await
}

/// `args` are the number of keys, the keys, and the program's other arguments.
pub async fn run(
    session: &Session,
    program: Program,
    mut args: Args,
    resolver: Resolver,
) -> Outcome {
    let key_count = u64::try_from(args.integer()?)
        .map_err(|_| Fault::new("Number of keys can't be negative"))?;
    let mut keys = args
        .take(key_count)
        .ok_or_else(|| Fault::new("Number of keys can't be greater than number of args"))?;
    if keys.len() > 1 {
        return Err(Fault::new(
            "ringkv does not support scripts over several keys, which may live on different nodes",
        ));
    }

    let invocation = Invocation {
        program,
        key: keys.pop(),
        arguments: args.rest(),
        resolver,
    };
    match &invocation.key {
        Some(key) => slot_requests::update(session, key, None, |slot| invocation.run(slot)).await,
        None => invocation.run(&mut Slot::empty(session.now())),
    }
}

/// `SCRIPT`.
pub async fn manage(session: &Session, mut args: Args) -> Outcome {
    let scripts = &session.shared().scripts;
    let subcommand = args.option().unwrap_or_default();
    match (&subcommand[..], args.len()) {
        ("LOAD", 1) => {
            let source = args.bytes()?;
            lua::check_syntax(&source)?;
            Ok(cache(session, &source)?.into())
        }
        ("EXISTS", 1..) => {
            let cached = args
                .iter()
                .map(|sha1| scripts.contains_key(&cache_key(sha1)));
            Ok(Reply::array(cached))
        }
        ("FLUSH", ..=1) => {
            scripts.clear();
            Ok(OK)
        }
        (other, _) => Err(Fault::unknown_subcommand("SCRIPT", other)),
    }
}

/// Keeps a script for `EVALSHA`, and returns its SHA-1.
fn cache(session: &Session, source: &Bytes) -> Outcome<String> {
    if source.len() > MAX_SOURCE {
        return Err(Fault::new("a script has at most 64 KiB"));
    }
    let sha1 = lua::sha1_hex(source);
    session
        .shared()
        .scripts
        .insert(sha1.clone(), source.clone());
    Ok(sha1)
}

fn cache_key(sha1: &[u8]) -> String {
    printable(sha1).to_lowercase()
}
