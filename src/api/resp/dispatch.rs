//! Runs a command by its handler in the table, or queues it in a transaction.

use bytes::Bytes;

use super::commands::{ScriptCall, slot_requests};
use super::effects;
use super::introspection;
use super::listing::MAX_COLLECTED;
use super::session::Session;
use super::table::{self, COMMANDS, Call, Handler};
use super::wire::{Fault, Outcome, Reply, Version};

/// Handles any command, or the error of one that was not understood, while no other runs.
pub async fn run_or_queue(session: &mut Session, call: Outcome<Call>) -> Outcome {
    let call = call.and_then(|call| {
        if call.command.needs_login() {
            session.check_login()?;
        }
        Ok(call)
    });

    let controls_transaction = call
        .as_ref()
        .is_ok_and(|call| call.command.controls_transaction());
    if !controls_transaction && let Some(transaction) = &mut session.transaction {
        let queued = call.and_then(|call| transaction.queue(call.args));
        transaction.has_failed |= queued.is_err();
        return queued.map(|()| Reply::Status("QUEUED".into()));
    }

    let call = call?;
    match call.command.handler {
        Handler::Exec => exec(session).await,
        _ => run_exclusive(session, call).await,
    }
}

/// Runs a command that does not change the session, so that others can run beside it.
pub async fn run_shared(session: &Session, Call { command, args }: Call) -> Outcome {
    session.try_to_learn_time().await;
    let outcome = match command.handler {
        // Only these handlers go on after a write.
        Handler::Data(run) => effects::reported(run(session, args)).await,
        Handler::Script(run) => run(session, args, resolve_for_script).await,
        Handler::OnString(run) if command.writes() => {
            Box::pin(slot_requests::write_string(session, args, run)).await
        }
        Handler::OnString(run) => Box::pin(slot_requests::read_string(session, args, run)).await,
        Handler::OnAnyKey(run) => Box::pin(slot_requests::on_any_key(session, args, run)).await,
        Handler::Introspection => introspection::command(args),
        Handler::Session(_) | Handler::Exec => {
            Err(Fault::new("the command cannot run beside others"))
        }
    };
    // A client that is not logged in is told that, and not of a mistake in its arguments.
    outcome.map_err(|fault| session.check_login().err().unwrap_or(fault))
}

async fn run_exclusive(session: &mut Session, call: Call) -> Outcome {
    match call.command.handler {
        Handler::Session(run) => run(session, call.args).await,
        _ => run_shared(session, call).await,
    }
}

/// `EXEC` runs the queued commands in order, with neither isolation nor atomicity.
async fn exec(session: &mut Session) -> Outcome {
    let Some(transaction) = session.transaction.take() else {
        return Err(Fault::new("EXEC without MULTI"));
    };
    if transaction.has_failed {
        return Err(Fault(
            "EXECABORT Transaction discarded because of previous errors.".into(),
        ));
    }

    let mut replies = Vec::new();
    let mut bytes_left = MAX_COLLECTED;
    let mut encoded = Vec::new();
    for args in transaction.queued {
        // Only commands from the table are queued.
        let command = &COMMANDS[args.command.as_bytes()];
        let reply = Reply::from(run_exclusive(session, Call { command, args }).await);

        encoded.clear();
        reply.write(&mut encoded, Version::Resp3);
        bytes_left = bytes_left.saturating_sub(encoded.len());
        replies.push(if bytes_left > 0 {
            reply
        } else {
            Reply::Error(Fault::new(
                "the command ran, but the replies are over 64 MiB",
            ))
        });
    }
    Ok(Reply::Array(replies))
}

/// Looks up the words of a script's `redis.call`.
fn resolve_for_script(words: Vec<Bytes>) -> Outcome<ScriptCall> {
    let Call { command, args } = table::parse(words)?;
    let Some(run) = command.in_script else {
        return Err(Fault::new(format_args!(
            "ringkv does not support {} in a script, which works on one string",
            command.name
        )));
    };
    Ok(ScriptCall {
        run,
        args,
        has_one_key: command.has_one_key(),
    })
}
