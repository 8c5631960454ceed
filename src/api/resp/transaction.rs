//! Queues the commands after `MULTI`, and runs them as a block at `EXEC`.

use super::block::OneKeyBlock;
use super::dispatch::run_exclusive;
use super::namespace_block::NamespaceBlock;
use super::reply_limit::ReplyLimit;
use super::session::Session;
use super::table::{COMMANDS, Call, Handler};
use super::wire::{Args, Fault, Outcome, Reply};
use crate::env::Bug;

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
        let queued = call.and_then(|call| match call.command.name {
            name if name == "watch" || call.command.subscribes() => Err(Fault::new(format_args!(
                "Command '{name}' not allowed inside a transaction"
            ))),
            _ => transaction.queue(call.args),
        });
        transaction.has_failed |= queued.is_err();
        return queued.map(|()| Reply::Status("QUEUED".into()));
    }

    let call = call?;
    match call.command.handler {
        Handler::Exec => Box::pin(exec(session)).await,
        _ => run_exclusive(session, call).await,
    }
}

async fn exec(session: &mut Session) -> Outcome {
    let Some(transaction) = session.transaction.take() else {
        return Err(Fault::new("EXEC without MULTI"));
    };
    let watches = std::mem::take(&mut session.watches);
    if transaction.has_failed {
        return Err(Fault(
            "EXECABORT Transaction discarded because of previous errors.".into(),
        ));
    }

    if watches.has_failed {
        return Ok(Reply::NullArray);
    }
    // Only commands from the table are queued.
    let to_call = |args: Args| Call {
        command: &COMMANDS[args.command.as_bytes()],
        args,
    };
    let calls = Vec::from_iter(transaction.queued.into_iter().map(to_call));
    if let Some(block) = NamespaceBlock::find(session, &calls, &watches)? {
        return block.run(session, calls, watches).await;
    }
    // The watched namespace is no longer transactional, so it was dropped with its keys.
    if !watches.states.is_empty() {
        return Ok(Reply::NullArray);
    }
    let replies = match OneKeyBlock::find(&calls) {
        Some(block) if !session.shared().env.planted(Bug::RunBlockOneByOne) => {
            block.run(session, calls).await?
        }
        _ => run_one_by_one(session, calls).await,
    };
    Ok(Reply::Array(replies))
}

/// Other clients' commands can come between these, and each can fail alone.
async fn run_one_by_one(session: &mut Session, calls: Vec<Call>) -> Vec<Reply> {
    let mut replies = Vec::new();
    let mut limit = ReplyLimit::default();
    for call in calls {
        replies.push(limit.cut(run_exclusive(session, call).await.into()));
    }
    replies
}
