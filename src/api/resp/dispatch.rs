//! Runs a command by its handler in the table.

use super::commands::{Invocation, slot_requests};
use super::effects;
use super::introspection;
use super::program::{self, Step};
use super::session::Session;
use super::table::{Call, Handler};
use super::wire::{Fault, Outcome};

/// Runs a command that does not change the session, so that others can run beside it.
pub async fn run_shared(session: &Session, call: Call) -> Outcome {
    session.try_to_learn_time().await;
    let outcome = run_handler(session, call).await;
    // A client that is not logged in is told that, and not of a mistake in its arguments.
    outcome.map_err(|fault| session.check_login().err().unwrap_or(fault))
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

/// A script with a key is a block of one step.
async fn run_script(session: &Session, invocation: Invocation) -> Outcome {
    let Some(key) = invocation.key.clone() else {
        return invocation.run(&|_| Err(Invocation::foreign_key()));
    };
    let mut replies = program::propose(session, &key, &[Step::Script(invocation)]).await?;
    replies.pop().ok_or(Fault::WRONG_TYPE)
}
