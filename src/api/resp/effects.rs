//! Knows whether a command may have changed anything, so that its error can say so.
//!
//! A request's error speaks of that request alone. When the 40th key of an `MSET` is unavailable,
//! that put has changed nothing, but the command has. So the session counts each write that it
//! sends, and [`reported`] corrects the error of a command that had written before it failed. No
//! handler needs to take care of that.
//!
//! The count lives in a task-local, whose scope is one command's future. The session cannot hold
//! it, since the commands of a pipeline share that and run concurrently.

use std::cell::Cell;

use super::wire::Outcome;
use crate::protocol::{KeyOp, KeyRequest, Request, Response};
use crate::{Applied, Error};

tokio::task_local! {
    /// How many writes the command has sent, less those that are known to have changed nothing.
    static WRITES: Cell<usize>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteKind {
    Single,
    /// Its decision does not say what it has left in the key.
    Block,
}

impl WriteKind {
    pub fn of(request: &Request) -> Self {
        match request {
            Request::Key(KeyRequest {
                op: KeyOp::Conditional(cas),
                ..
            }) if cas.is_block() => Self::Block,
            _ => Self::Single,
        }
    }
}

/// Runs a command. If it fails after a write, its error says that it may have taken effect.
pub fn reported(command: impl Future<Output = Outcome>) -> impl Future<Output = Outcome> {
    WRITES.scope(Cell::new(0), async {
        match command.await {
            Err(fault) if WRITES.with(Cell::get) > 0 => Err(fault.maybe_applied()),
            outcome => outcome,
        }
    })
}

/// A write counts from its start, since one that is dropped half way may still be applied.
pub fn begin_write() {
    let _ = WRITES.try_with(|writes| writes.update(|count| count + 1));
}

pub fn end_write(kind: WriteKind, outcome: &Result<Response, Error>) {
    let changed_nothing = match outcome {
        Ok(Response::Decision(decision)) => {
            let stays_absent = !decision.existed && decision.etag.is_none();
            !decision.met || (stays_absent && kind == WriteKind::Single)
        }
        Ok(_) => false,
        Err(error) => error.applied == Applied::No,
    };
    if changed_nothing {
        let _ = WRITES.try_with(|writes| writes.update(|count| count.saturating_sub(1)));
    }
}
