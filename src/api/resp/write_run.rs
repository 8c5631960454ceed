//! Has the conditional writes that a pipeline sends to one key share a round of Paxos.
//!
//! One connection's commands on one key take effect in order, so each would wait for the round of the one
//! before. A *run* of them goes to the proposer as one block instead. In a transactional namespace that
//! holds for all its commands on any keys, but scripts, whose limit on time is that of one transaction.

use std::iter::Peekable;

use bytes::Bytes;

use super::program::{self, Step};
use super::session::Session;
use super::table::{Call, Family};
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
        if rest.peek().is_none() || session.transaction.is_some() {
            return Err(first);
        }
        let is_transactional = session.is_transactional();
        let key = key_of(&first).cloned();
        let may_join = |call: &Call| {
            if is_transactional {
                program::is_for_sequencer(call) && call.command.family != Family::Scripts
            } else {
                key.is_some() && key_of(call) == key.as_ref()
            }
        };
        let joins = |next: &Outcome<Call>| next.as_ref().is_ok_and(may_join);
        let has_run = may_join(&first) && rest.peek().is_some_and(joins);
        if !(has_run && (is_transactional || takes_runs(session))) {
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

    /// Returns the replies of the first commands, and the others, which must run one by one.
    pub async fn run(self, session: &Session) -> (Vec<Reply>, Vec<Call>) {
        let last = self.calls.last().expect("a run has several commands");
        session.show_command(last.command.name);
        session.try_to_learn_time().await;
        let steps = Vec::from_iter(self.calls.iter().cloned().map(Step::Command));
        let outcome = match key_of(last).filter(|_| !session.is_transactional()) {
            Some(key) => program::propose(session, key, &steps).await,
            None => {
                let replies = program::transact(session, &steps, Vec::new()).await;
                replies.map(Option::unwrap_or_default)
            }
        };
        let replies = match outcome {
            Ok(replies) => replies,
            Err(error) if error.applied == Applied::Unknown => {
                vec![Reply::Error(Fault::from(error)); steps.len()]
            }
            // Alone, some may yet succeed, as a trim does on a full disk.
            Err(_) => Vec::new(),
        };
        let left = self.calls.into_iter().skip(replies.len()).collect();
        (replies, left)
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

/// A block leaves only its last value in a history, and release 1 can propose none. A limited token's block is
/// refused whole.
fn takes_runs(session: &Session) -> bool {
    session.may_write()
        && session.limits().is_none()
        && session.cluster_config().is_ok_and(|config| {
            let namespace = config.find_namespace(&session.namespace);
            !config.level.is_first()
                && namespace
                    .is_ok_and(|it| it.history == History::Off && it.storage != Storage::Memory)
        })
}
