//! `EVAL`, `EVALSHA`, their `_RO` forms, and `SCRIPT`.
//!
//! A script is looked up on its client's node, and runs at its key's proposer as one conditional
//! write, or at its namespace's sequencer as one transaction.

use bytes::Bytes;

use super::lua::{self, Invocation, Program};
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply, printable};
use crate::{Code, Error};

const MAX_SOURCE: usize = 64 << 10;

pub fn eval(session: &Session, mut args: Args) -> Outcome<Invocation> {
    let source = if matches!(args.command, "eval" | "eval_ro") {
        let source = args.bytes()?;
        cache(session, &source)?;
        source
    } else {
        let cached = session.shared().scripts.get(&cache_key(&args.bytes()?));
        cached.ok_or(Fault("NOSCRIPT No matching script.".into()))?
    };
    invocation(session, Program::Script(source), args)
}

/// `args` are the number of keys, the keys, and the program's other arguments.
pub fn invocation(session: &Session, program: Program, mut args: Args) -> Outcome<Invocation> {
    let key_count = u64::try_from(args.integer()?)
        .map_err(|_| Fault::new("Number of keys can't be negative"))?;
    let keys = args
        .take(key_count)
        .ok_or_else(|| Fault::new("Number of keys can't be greater than number of args"))?;
    if keys.len() > 1 && !session.is_transactional() {
        return Err(Error::needs_transactions("a script over several keys").into());
    }
    Ok(Invocation {
        program,
        keys,
        is_read_only: args.command.ends_with("_ro"),
        arguments: args.rest(),
    })
}

/// `SCRIPT`.
pub async fn manage(session: &Session, mut args: Args) -> Outcome {
    let scripts = &session.shared().scripts;
    let subcommand = args.option().unwrap_or_default();
    match (&subcommand[..], args.len()) {
        ("LOAD", 1) => {
            let source = args.bytes()?;
            check_length(&source)?;
            let to_check = source.clone();
            session
                .shared()
                .script_threads
                .run(move || lua::check_syntax(&to_check))
                .await??;
            Ok(cache(session, &source)?.into())
        }
        ("EXISTS", 1..) => {
            let cached = args
                .iter()
                .map(|sha1| scripts.contains_key(&cache_key(sha1)));
            Ok(Reply::array(cached))
        }
        ("FLUSH", ..=1) if session.limits().is_some() => {
            let detail = "the token is limited, and the scripts are everyone's";
            Err(Error::new(Code::Forbidden, detail).into())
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
    check_length(source)?;
    let sha1 = lua::sha1_hex(source);
    session
        .shared()
        .scripts
        .insert(sha1.clone(), source.clone());
    Ok(sha1)
}

fn check_length(source: &[u8]) -> Outcome<()> {
    if source.len() > MAX_SOURCE {
        return Err(Fault::new("a script has at most 64 KiB"));
    }
    Ok(())
}

fn cache_key(sha1: &[u8]) -> String {
    printable(sha1).to_lowercase()
}
