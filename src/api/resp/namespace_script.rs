//! Runs a script within a transaction, where it may use any command on any key.

use bytes::Bytes;

use super::commands::{Invocation, ScriptServer, Writes};
use super::dispatch::{parse_for_script, run_handler};
use super::program::fits_in_transaction;
use super::session::Session;
use super::table::Family;
use super::wire::{Fault, Outcome};
use crate::env::Waits;
use crate::{Code, Error};

/// As in Redis, a script that raises an error keeps its earlier writes. One that exceeds a limit may have
/// been stopped anywhere, and so fails the whole transaction.
pub async fn run(session: &Session, invocation: Invocation) -> Result<Outcome, Error> {
    let of_script = session.fork();
    let script = move |waits| {
        invocation.run(Server {
            session: of_script,
            waits,
        })
    };
    let outcome = session
        .shared()
        .script_threads
        .run_with_waits(script)
        .await?;
    match outcome.as_ref().err().and_then(Invocation::exceeded_limit) {
        Some(detail) => Err(Error::new(Code::TooLarge, detail)),
        None => Ok(outcome),
    }
}

struct Server {
    session: Session,
    waits: Waits,
}

impl ScriptServer for Server {
    fn call(&self, words: Vec<Bytes>, writes: Writes) -> Outcome {
        let call = parse_for_script(words, writes)?;
        let command = call.command;
        let is_on_keys = fits_in_transaction(&call) && command.family != Family::Scripts;
        if !is_on_keys
            && !command.publishes()
            && !matches!(
                command.name,
                "time" | "ping" | "echo" | "readonly" | "readwrite"
            )
        {
            return Err(Fault::new("This Valkey command is not allowed from script"));
        }
        let session = self.session.fork();
        let outcome = self
            .waits
            .block_on(async move { run_handler(&session, call).await });
        outcome.unwrap_or_else(|| Err(Fault::new("the script was broken off")))
    }

    fn random(&self) -> u64 {
        self.session.shared().env.random()
    }
}
