//! Has the conditional writes that a pipeline sends to one key share a round of Paxos.
//!
//! One connection's commands on one key take effect in order, so each would wait for the round of the one
//! before. A *run* of them goes to the proposer as one block instead.

use std::iter::Peekable;

use bytes::Bytes;

use super::dispatch::run_shared;
use super::program::{self, Step};
use super::session::Session;
use super::table::Call;
use super::wire::{Fault, Outcome, Reply};
use crate::Applied;
use crate::protocol::{History, Storage};

/// Each is always conditional, and has a short reply. A pop is left out, since all that a run had popped
/// would be lost with one reply.
const JOINING: [&str; 14] = [
    "append", "decr", "decrby", "incr", "incrby", "lpush", "lpushx", "lset", "ltrim", "rpush",
    "rpushx", "zadd", "zincrby", "zrem",
];
const MAX_COMMANDS: usize = 256;
/// A run ends with the command that takes it to this size.
const MAX_BYTES: usize = 1 << 20;

pub struct WriteRun {
    calls: Vec<Call>,
}

impl WriteRun {
    /// The run that begins with `first` and goes on in `rest`. Gives `first` back if there is none.
    pub fn gather<I: Iterator<Item = Outcome<Call>>>(
        session: &Session,
        first: Call,
        rest: &mut Peekable<I>,
    ) -> Result<Self, Call> {
        let key = key_of(&first).cloned();
        let joins = |next: &Outcome<Call>| {
            key.is_some() && next.as_ref().is_ok_and(|next| key_of(next) == key.as_ref())
        };
        if !(rest.peek().is_some_and(joins) && takes_runs(session)) {
            return Err(first);
        }
        let mut bytes = size_of(&first);
        let mut calls = vec![first];
        while calls.len() < MAX_COMMANDS
            && bytes < MAX_BYTES
            && let Some(Ok(next)) = rest.next_if(joins)
        {
            bytes += size_of(&next);
            calls.push(next);
        }
        Ok(Self { calls })
    }

    /// Returns a reply for each command.
    pub async fn run(self, session: &Session) -> Vec<Reply> {
        let last = self.calls.last().expect("a run has several commands");
        session.show_command(last.command.name);
        session.try_to_learn_time().await;
        let key = key_of(last).expect("they all have the key");
        let steps = Vec::from_iter(self.calls.iter().cloned().map(Step::Command));
        let mut replies = match program::propose(session, key, &steps).await {
            Ok(replies) => replies,
            Err(error) if error.applied == Applied::Unknown => {
                return vec![Reply::Error(Fault::from(error)); steps.len()];
            }
            // Alone, some may yet succeed, as a trim does on a full disk.
            Err(_) => Vec::new(),
        };
        for call in self.calls.into_iter().skip(replies.len()) {
            replies.push(run_shared(session, call).await.into());
        }
        replies
    }
}

/// `None` unless the command can join a run.
fn key_of(call: &Call) -> Option<&Bytes> {
    let may_join = JOINING.contains(&call.command.name);
    call.args.iter().next().filter(|_| may_join)
}

fn size_of(call: &Call) -> usize {
    call.args.iter().map(Bytes::len).sum()
}

/// A block leaves only its last value in a history, and release 1 can propose none.
fn takes_runs(session: &Session) -> bool {
    session.transaction.is_none()
        && session.may_write()
        && session.cluster_config().is_ok_and(|config| {
            let namespace = config.find_namespace(&session.namespace);
            !config.level.is_first()
                && namespace
                    .is_ok_and(|it| it.history == History::Off && it.storage != Storage::Memory)
        })
}
