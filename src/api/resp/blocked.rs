//! A connection that waits in a blocking command, whose first try has found nothing.
//!
//! Each later try is an ordinary command, and is never broken off. The client's socket is watched in between, so
//! one that goes away while it waits takes no item.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;

use super::commands::blocking_pops::BlockingPop;
use super::commands::streams::StreamRead;
use super::dispatch::run_shared;
use super::session::Session;
use super::table::{self, Call};
use super::wire::{Fault, Outcome, Reply};
use crate::protocol::Type;

/// What a blocking command waits for.
pub enum Blocked {
    Pop(BlockingPop),
    Read(StreamRead),
}

impl Blocked {
    /// `None` unless the command may block, and is well formed.
    pub fn of(call: &Call) -> Option<Self> {
        match call.command.name {
            "xread" | "xreadgroup" => {
                let read = StreamRead::parse(call.args.clone()).ok();
                read.filter(|it| it.block.is_some()).map(Self::Read)
            }
            _ if call.command.is_blocking_pop() => {
                BlockingPop::parse(call.args.clone()).ok().map(Self::Pop)
            }
            _ => None,
        }
    }

    /// Whether a pop may wait without a first try. In an ordinary namespace that would be a round of Paxos, which
    /// leaves a promise on every replica to be cleared away.
    pub async fn has_nothing_to_try(&self, session: &Session) -> bool {
        let Self::Pop(pop) = self else { return false };
        if session.is_transactional() || !session.may_write() {
            return false;
        }
        for key in &pop.keys {
            match session.describe(key).await {
                Ok(summary) if summary.holds.is_none() => {}
                Err(fault) if fault.invites_resend() => break,
                _ => return false,
            }
        }
        true
    }

    /// Waits for a reply, or for the timeout. `None` if the wait was `interrupted`, or the node stops.
    pub async fn wait(
        mut self,
        session: &Session,
        mut interrupted: Pin<&mut impl Future<Output = ()>>,
    ) -> Outcome<Option<Reply>> {
        let env = &session.shared().env;
        let end = self.timeout().and_then(|it| env.now().checked_add(it));
        let mut waiter = match &mut self {
            Self::Pop(pop) => session.waiter(&pop.keys, Some(pop.pops_from())).await?,
            Self::Read(read) => {
                read.fix_ends(session).await?;
                session.waiter(&read.keys(), None).await?
            }
        };

        let mut counted = None;
        loop {
            tokio::select! {
                biased;
                () = &mut interrupted => return Ok(None),
                () = waiter.arm() => {}
            }
            let tried = if waiter.has_turn() {
                self.try_again(session).await
            } else {
                Ok(Reply::NullArray)
            };
            // If the last try has failed, nobody knows that there was nothing.
            let at_timeout = match tried {
                Ok(Reply::Null | Reply::NullArray) => Reply::NullArray,
                Err(fault) if fault.invites_resend() => {
                    waiter.step_aside();
                    Reply::Error(fault)
                }
                outcome => return outcome.map(Some),
            };
            counted.get_or_insert_with(|| session.shared().clients.count_as_blocked());
            tokio::select! {
                biased;
                () = &mut interrupted => return Ok(None),
                woken = waiter.sleep(end) => if woken.is_err() { return Ok(None) },
            }
            if end.is_some_and(|end| env.now() >= end) {
                return Ok(Some(at_timeout));
            }
        }
    }

    fn timeout(&self) -> Option<Duration> {
        match self {
            Self::Pop(pop) => pop.timeout,
            Self::Read(read) => read.block.filter(|it| !it.is_zero()),
        }
    }

    async fn try_again(&self, session: &Session) -> Outcome {
        let pop = match self {
            Self::Pop(pop) => pop,
            Self::Read(read) => {
                return match run_shared(session, table::parse(read.words())?).await {
                    Err(fault) if fault == Fault::WRONG_TYPE && read.group.is_none() => {
                        Ok(Reply::NullArray)
                    }
                    outcome => outcome,
                };
            }
        };
        for key in &pop.keys {
            if may_have_items(session, key, pop.pops_from()).await? {
                match run_shared(session, table::parse(pop.on_key(key))?).await? {
                    Reply::Null | Reply::NullArray => {}
                    reply => return Ok(reply),
                }
            }
        }
        Ok(Reply::NullArray)
    }
}

/// A read costs less than a pop that finds nothing. As in Redis, a key that gets another type is waited out.
async fn may_have_items(session: &Session, key: &Bytes, of: Type) -> Outcome<bool> {
    Ok(session.describe(key).await?.holds == Some(of))
}
