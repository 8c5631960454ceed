//! Runs a block whose commands all name one key.
//!
//! | The key is | The commands run | Against |
//! |---|---|---|
//! | A string, list or sorted set, or absent | At its proposer, as one conditional write | A draft |
//! | A hash or set | Here, one by one | The cluster, or a [`Snapshot`] between a read and a delete |
//!
//! A block that makes its key a hash or set moves from the first row to the second. Commands
//! without a key run here, before the others.

use std::sync::Arc;

use bytes::Bytes;

use super::commands::move_lock::is_in_memory;
use super::dispatch::{run_exclusive, run_step};
use super::key_spec::Keys;
use super::program::{self, Step};
use super::reply_limit::ReplyLimit;
use super::session::Session;
use super::snapshot::{Purpose, Snapshot};
use super::table::{Call, Family};
use super::wire::{Outcome, Reply};
use crate::Code;
use crate::protocol::Type;

const DELETES: [&str; 4] = ["del", "unlink", "hdel", "srem"];
/// The commands that drop part of a string, list or sorted set without returning it.
const DISCARDING: [&str; 15] = [
    "del",
    "unlink",
    "set",
    "setex",
    "psetex",
    "mset",
    "msetex",
    "setrange",
    "ltrim",
    "lrem",
    "lset",
    "zrem",
    "zremrangebyrank",
    "zremrangebyscore",
    "zremrangebylex",
];
/// After these, a key's name may mean another key, or the client may have other rights.
const CHANGING_SCOPE: [&str; 3] = ["select", "auth", "hello"];

pub struct OneKeyBlock {
    key: Bytes,
}

impl OneKeyBlock {
    /// `None` if the commands name no key, or several.
    pub fn find(calls: &[Call]) -> Option<Self> {
        let Keys::One(key) = calls.iter().map(Keys::of).fold(Keys::None, Keys::and) else {
            return None;
        };
        let first = calls.iter().position(has_key)?;
        let last = calls.iter().rposition(has_key)?;
        let changes_scope = |call: &Call| CHANGING_SCOPE.contains(&call.command.name);
        (!calls[first..last].iter().any(changes_scope)).then_some(Self { key })
    }

    /// An error is that of the whole block, and leaves the session as it was.
    pub async fn run(&self, session: &mut Session, calls: Vec<Call>) -> Outcome<Vec<Reply>> {
        session.try_to_learn_time().await;
        let mut limit = ReplyLimit::default();
        let mut after = session.fork();
        let mut on_key = None;
        let mut steps = Vec::new();
        // `None` keeps the place of a step's reply.
        let mut replies = Vec::new();
        for call in calls {
            if !has_key(&call) {
                replies.push(Some(
                    limit.cut(run_exclusive(&mut after, call).await.into()),
                ));
                continue;
            }
            on_key.get_or_insert_with(|| after.fork());
            match Step::of(&after, call) {
                Ok(step) => {
                    steps.push(step);
                    replies.push(None);
                }
                Err(fault) => replies.push(Some(Reply::Error(fault))),
            }
        }

        let on_key = on_key.as_ref().unwrap_or(&after);
        let mut of_steps = self.propose(on_key, &steps).await?;
        steps.drain(..of_steps.len().min(steps.len()));
        of_steps.extend(self.run_here(on_key, steps, &mut limit).await);

        *session = after;
        let mut of_steps = of_steps.into_iter();
        let fill = |reply: Option<Reply>| reply.or_else(|| of_steps.next());
        Ok(replies.into_iter().filter_map(fill).collect())
    }

    /// The replies of as many steps as one conditional write can take.
    async fn propose(&self, session: &Session, steps: &[Step]) -> Outcome<Vec<Reply>> {
        // At level 1, one write would be refused or left in doubt on a hot key. That price is paid
        // only where something could be lost without it.
        let is_first_level = session.cluster_config()?.level.is_first();
        if is_first_level && (!discards_after_read(steps) || is_in_memory(session)) {
            return Ok(Vec::new());
        }
        // A block that is meant for a hash or set should not need Paxos, unless the key is none.
        let is_for_elements = |step: &Step| step.family().has_elements();
        let suits_elements = |step: &Step| is_for_elements(step) || step.family() == Family::Keys;
        if steps.iter().all(suits_elements) {
            match session.describe(&self.key).await?.holds {
                Some(Type::Value | Type::List | Type::SortedSet | Type::Stream) => {}
                None if !steps.is_empty() && !steps.iter().any(is_for_elements) => {}
                _ => return Ok(Vec::new()),
            }
        }
        match program::propose(session, &self.key, steps).await {
            // A memory namespace has no lists, and each command is to say so.
            Err(error) if error.code == Code::Unsupported => Ok(Vec::new()),
            replies => Ok(replies?),
        }
    }

    async fn run_here(
        &self,
        session: &Session,
        steps: Vec<Step>,
        limit: &mut ReplyLimit,
    ) -> Vec<Reply> {
        let last_delete = steps.iter().rposition(|step| step.is_any_of(&DELETES));
        let mut snapshot = Snapshot::new(session, &self.key);
        let mut reads = Vec::new();
        let mut replies = Vec::new();

        for (index, step) in steps.into_iter().enumerate() {
            if Some(index) > last_delete {
                replies.push(limit.cut(run_step(session, step).await.into()));
                continue;
            }
            if snapshot.has_ended() {
                snapshot = Snapshot::new(session, &self.key);
            }
            let purpose = if step.family().has_elements() && !step.writes() {
                Purpose::ReadElements
            } else {
                Purpose::Other
            };
            let viewer = session.fork().with_view(snapshot.view(index, purpose));
            let reply = Reply::from(run_step(&viewer, step.clone()).await);
            let succeeded = !matches!(reply, Reply::Error(_));
            let reply = limit.cut(reply);

            if purpose == Purpose::ReadElements && succeeded {
                match reply {
                    Reply::Error(_) => snapshot.refuse_deletes(),
                    _ => reads.push((index, step, Arc::clone(&snapshot))),
                }
            }
            replies.push(reply);
        }

        // A delete may have taken a later value than was read. The client must get that one.
        for (index, step, snapshot) in reads {
            if snapshot.is_corrected() {
                let view = snapshot.view(index, Purpose::ReadElements);
                replies[index] = run_step(&session.fork().with_view(view), step).await.into();
            }
        }
        replies
    }
}

fn discards_after_read(steps: &[Step]) -> bool {
    let mut after_read = steps.iter().skip_while(|step| step.writes());
    after_read.any(|step| step.family() == Family::Scripts || step.is_any_of(&DISCARDING))
}

fn has_key(call: &Call) -> bool {
    Keys::of(call) != Keys::None
}
