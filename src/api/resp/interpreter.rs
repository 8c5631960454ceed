//! Runs the commands of a block or a script against a draft: of their key at its proposer, or of
//! their namespace at its sequencer.
//!
//! They are the handlers that serve single commands. Only the session differs: its requests go to
//! the draft and not to the cluster.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::clients::Client;
use super::commands::Invocation;
use super::dispatch::{run_handler, run_script_here};
use super::namespace_script;
use super::program::Step;
use super::reply_limit::ReplyLimit;
use super::session::Session;
use super::shared::Shared;
use super::wire::{Outcome, Reply};
use crate::api::Access;
use crate::env::Env;
use crate::protocol::Type;
use crate::types::{Draft, Interpreter, NamespaceView};
use crate::{Code, Error};

/// The commands that can create a hash or set, which a draft cannot hold.
const ADDING_ELEMENTS: [&str; 7] = [
    "hset",
    "hmset",
    "hsetnx",
    "hsetex",
    "hincrby",
    "hincrbyfloat",
    "sadd",
];

/// Every node has one, since it may propose for a client of another node.
pub struct RedisInterpreter(Arc<Shared>);

impl RedisInterpreter {
    pub fn new(env: Env) -> Self {
        // The client's node has checked its rights, and a block reaches nothing but its draft.
        Self(Shared::new(Access::closed(), env))
    }

    async fn run_steps(&self, program: &[u8], draft: Arc<dyn Draft>) -> Result<Bytes, Error> {
        let steps: Vec<Step> = rmp_serde::from_slice(program).map_err(garbled)?;
        let last_add = steps
            .iter()
            .rposition(|step| step.is_any_of(&ADDING_ELEMENTS));
        let session = self.new_session().with_view(draft.clone());

        let mut replies = Vec::new();
        let mut limit = ReplyLimit::default();
        for (index, step) in steps.into_iter().enumerate() {
            // Reads that lead up to an add stay with it, so that a later delete knows of them.
            let begins_collection = step.family().has_elements() && Some(index) <= last_add;
            match draft.summary()?.holds {
                Some(Type::Map | Type::Set | Type::Counter) => break,
                None if begins_collection => break,
                _ => {}
            }

            let reply = Reply::from(match step {
                Step::Command(call) => run_handler(&session, call).await,
                Step::Script(invocation) => run_script(&session, &*draft, invocation).await?,
            });
            replies.push(admit(&session, &mut limit, reply)?);
            draft.check()?;
            // A draft seldom waits, so a long block would keep the thread from all other tasks.
            tokio::task::consume_budget().await;
        }
        Ok(rmp_serde::to_vec(&replies).map_err(garbled)?.into())
    }

    async fn run_steps_in_namespace(
        &self,
        program: &[u8],
        namespace: Arc<dyn NamespaceView>,
    ) -> Result<Bytes, Error> {
        let steps: Vec<Step> = rmp_serde::from_slice(program).map_err(garbled)?;
        let session = self.new_session().with_namespace_view(namespace.clone());
        let mut replies = Vec::new();
        let mut limit = ReplyLimit::default();
        for step in steps {
            let reply = Reply::from(match step {
                Step::Command(call) => run_handler(&session, call).await,
                Step::Script(invocation) => namespace_script::run(&session, invocation).await?,
            });
            namespace.check()?;
            replies.push(admit(&session, &mut limit, reply)?);
        }
        replies.extend(session.postponed.iter().flat_map(|it| it.take()));
        Ok(rmp_serde::to_vec(&replies).map_err(garbled)?.into())
    }

    fn new_session(&self) -> Session {
        Session::new(self.0.clone(), Client::unlisted().into())
    }
}

impl Interpreter for RedisInterpreter {
    fn run<'a>(
        &'a self,
        program: &'a [u8],
        draft: Arc<dyn Draft>,
    ) -> BoxFuture<'a, Result<Bytes, Error>> {
        Box::pin(self.run_steps(program, draft))
    }

    fn run_transaction<'a>(
        &'a self,
        program: &'a [u8],
        namespace: Arc<dyn NamespaceView>,
    ) -> BoxFuture<'a, Result<Bytes, Error>> {
        Box::pin(self.run_steps_in_namespace(program, namespace))
    }
}

/// Passes a command's reply on, unless the whole block must fail for it.
fn admit(session: &Session, limit: &mut ReplyLimit, reply: Reply) -> Result<Reply, Error> {
    // A command that needs the time fails while the node has yet to learn it. That is no fault of the
    // command, so the others must not go on without it.
    if session.now() == 0 && matches!(&reply, Reply::Error(fault) if fault.invites_resend()) {
        return Err(Error::time_unknown());
    }
    if !limit.admits(&reply) {
        return Err(Error::new(
            Code::TooLarge,
            "the replies would be over 64 MiB, so nothing was changed",
        ));
    }
    Ok(reply)
}

/// A script that fails changes nothing, since it may have been stopped anywhere. One that the node
/// could not run fails the whole block, or a later command could delete what it was to return.
async fn run_script(
    session: &Session,
    draft: &dyn Draft,
    invocation: Invocation,
) -> Result<Outcome, Error> {
    draft.set_savepoint();
    let outcome = run_script_here(session, invocation).await?;
    Ok(outcome.inspect_err(|_| draft.roll_back()))
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, format!("a block was garbled: {cause}"))
}
