//! Runs a command by its handler in the table, for a client or for a script.

use bytes::Bytes;
use futures_util::FutureExt;

use super::commands::{Invocation, ScriptServer, Writes, slot_requests};
use super::effects;
use super::introspection;
use super::key_spec::{Keys, named_keys};
use super::program::{self, Step};
use super::session::Session;
use super::stream_blocks;
use super::table::{self, Call, Family, Handler};
use super::wire::{Fault, Outcome, Reply};
use crate::Error;
use crate::protocol::Limits;
use crate::types::{check_field, check_has_no_families, check_key};

/// Runs a command that does not change the session, so that others can run beside it.
pub async fn run_shared(session: &Session, call: Call) -> Outcome {
    if let Some(limits) = session.limits() {
        check_names(&limits, &call)?;
    }
    session.try_to_learn_time().await;
    let outcome = if session.is_transactional() && program::is_for_sequencer(&call) {
        Box::pin(run_as_transaction(session, call)).await
    } else if call.command.family == Family::Streams && !session.has_view() {
        Box::pin(stream_blocks::run(session, call)).await
    } else {
        run_handler(session, call).await
    };
    // A client that is not logged in is told that, and not of a mistake in its arguments.
    outcome.map_err(|fault| session.check_login().err().unwrap_or(fault))
}

/// A command may send a request for each key or field, and must not be refused half way.
fn check_names(limits: &Limits, call: &Call) -> Result<(), Error> {
    let keys = named_keys(call).unwrap_or_default();
    keys.iter().try_for_each(|key| check_key(limits, key))?;

    let mut after_key = call.args.iter().skip(1);
    let is_keyword = |word: &&Bytes| word.eq_ignore_ascii_case(b"FIELDS");
    match call.command.name {
        // In a block, these would become deletes of the fields that were read.
        "del" | "unlink" => check_has_no_families(limits),
        "hdel" => after_key.try_for_each(|field| check_field(limits, field)),
        "hgetdel" | "hgetex" | "hexpire" | "hpexpire" | "hexpireat" | "hpexpireat" | "hpersist" => {
            let mut fields = after_key.skip_while(|word| !is_keyword(word)).skip(2);
            fields.try_for_each(|field| check_field(limits, field))
        }
        _ => Ok(()),
    }
}

/// Runs any command but `EXEC`, while no other runs.
pub async fn run_exclusive(session: &mut Session, call: Call) -> Outcome {
    match call.command.handler {
        Handler::Session(run) => run(session, call.args).await,
        _ => run_shared(session, call).await,
    }
}

pub async fn run_step(session: &Session, step: Step) -> Outcome {
    match step {
        Step::Command(call) => run_shared(session, call).await,
        Step::Script(invocation) => run_script(session, invocation).await,
    }
}

pub async fn run_handler(session: &Session, Call { command, args }: Call) -> Outcome {
    match command.handler {
        // Only these handlers go on after a write.
        Handler::Data(run) => effects::reported(run(session, args)).await,
        Handler::Script(look_up) => Box::pin(run_script(session, look_up(session, args)?)).await,
        Handler::OnString(run) if command.writes() => {
            Box::pin(slot_requests::write_string(session, args, run)).await
        }
        Handler::OnString(run) => Box::pin(slot_requests::read_string(session, args, run)).await,
        Handler::OnAnyKey(run) => Box::pin(slot_requests::on_any_key(session, args, run)).await,
        Handler::Introspection => introspection::command(args),
        Handler::Session(_) | Handler::Exec => {
            Err(Fault::new("the command cannot run beside others"))
        }
    }
}

async fn run_as_transaction(session: &Session, call: Call) -> Outcome {
    let replies = program::transact(session, &[Step::of(session, call)?], Vec::new()).await?;
    match replies.and_then(|mut replies| replies.pop()) {
        Some(Reply::Error(fault)) => Err(fault),
        Some(reply) => Ok(reply),
        None => Err(Fault::new("the command has no reply").maybe_applied()),
    }
}

/// A script with a key is a block of one step.
async fn run_script(session: &Session, invocation: Invocation) -> Outcome {
    let Some(key) = invocation.keys.first().cloned() else {
        return run_script_here(session, invocation).await?;
    };
    let mut replies = program::propose(session, &key, &[Step::Script(invocation)]).await?;
    replies.pop().ok_or(Fault::WRONG_TYPE)
}

/// Runs a script that has no key, or one whose key the session has a draft of.
pub async fn run_script_here(session: &Session, invocation: Invocation) -> Result<Outcome, Error> {
    let server = ServerOfScript {
        session: session.fork(),
        key: invocation.keys.first().cloned(),
    };
    let threads = &session.shared().script_threads;
    threads.run(move || invocation.run(server)).await
}

pub fn parse_for_script(words: Vec<Bytes>, writes: Writes) -> Outcome<Call> {
    let arity_error = |_: &str| Fault::new("Wrong number of args calling command from script");
    let call = table::parse_with(words, arity_error)?;
    if call.command.writes() && writes == Writes::Refused {
        return Err(Fault::new(
            "Write commands are not allowed from read-only scripts.",
        ));
    }
    Ok(call)
}

struct ServerOfScript {
    session: Session,
    key: Option<Bytes>,
}

impl ScriptServer for ServerOfScript {
    /// Lua cannot wait, so it has only the commands that a draft answers at once.
    fn call(&self, words: Vec<Bytes>, writes: Writes) -> Outcome {
        let call = parse_for_script(words, writes)?;
        let name = call.command.name;
        let unsupported = || {
            Fault::new(format_args!(
                "ringkv does not support {name} in a script, which works on one string unless its namespace was created with `transactions`"
            ))
        };
        match (name, call.command.family) {
            ("time" | "ping" | "echo", _) => {}
            // These take more time than a script has, where its limit cannot stop them.
            ("lcs" | "bitop", _) => return Err(unsupported()),
            // It would wait for the items of a list.
            ("memory", _) => return Err(unsupported()),
            (_, Family::Strings | Family::Keys) => {
                if self.key.clone().map(Keys::One) != Some(Keys::of(&call)) {
                    return Err(Invocation::foreign_key());
                }
            }
            _ => return Err(unsupported()),
        }
        let outcome = run_handler(&self.session, call).now_or_never();
        outcome.unwrap_or_else(|| Err(unsupported()))
    }

    fn random(&self) -> u64 {
        self.session.shared().env.random()
    }
}
