//! Runs a block in a transactional namespace, as one transaction.
//!
//! Its commands on data go to the namespace's sequencer. The others, such as `PING` and `SELECT`, run here
//! before those. A message is published after them, and only if they have run.

use std::collections::BTreeSet;

use super::commands::databases::name_of;
use super::dispatch::{run_exclusive, run_shared};
use super::program::{self, Step, fits_in_transaction};
use super::reply_limit::ReplyLimit;
use super::session::{Session, Watches};
use super::table::Call;
use super::wire::{Fault, Outcome, Reply};
use crate::protocol::Guard;

pub struct NamespaceBlock {
    namespace: String,
}

impl NamespaceBlock {
    /// `None` if the block uses no transactional namespace. It fails if it uses another one too.
    pub fn find(session: &Session, calls: &[Call], watches: &Watches) -> Outcome<Option<Self>> {
        let mut used = BTreeSet::from_iter(watches.states.keys().map(|(it, _)| it.clone()));
        let mut current = session.namespace.clone();
        for call in calls {
            if call.command.name == "select" {
                let name = call.args.iter().next().and_then(|word| name_of(word).ok());
                current = name.unwrap_or(current);
            } else if call.command.is_on_data() && !used.contains(&current) {
                used.insert(current.clone());
            }
        }

        if !used.iter().any(|name| session.has_transactions(name)) {
            return Ok(None);
        }
        match used.pop_first() {
            Some(namespace) if used.is_empty() => Ok(Some(Self { namespace })),
            _ => Err(spans_namespaces()),
        }
    }

    /// An error is that of the whole block. Both that and a watched key's change leave the session as it was.
    pub async fn run(&self, session: &mut Session, calls: Vec<Call>, watches: Watches) -> Outcome {
        let mut limit = ReplyLimit::default();
        let mut after = session.fork();
        let mut sender = None;
        let mut steps = Vec::new();
        // `None` keeps the place of a step's reply.
        let mut replies = Vec::new();
        let mut messages = Vec::new();
        for call in calls {
            if call.command.publishes() {
                messages.push((replies.len(), after.fork(), call));
                replies.push(Some(Reply::Null));
                continue;
            }
            if !call.command.is_on_data() {
                replies.push(Some(
                    limit.cut(run_exclusive(&mut after, call).await.into()),
                ));
                continue;
            }
            let sender: &Session = sender.get_or_insert_with(|| after.fork());
            if after.namespace != self.namespace || after.caller() != sender.caller() {
                return Err(spans_namespaces());
            }
            if !fits_in_transaction(&call) {
                return Err(spans_namespaces());
            }
            match Step::of(&after, call) {
                Ok(step) => {
                    steps.push(step);
                    replies.push(None);
                }
                Err(fault) => replies.push(Some(Reply::Error(fault))),
            }
        }

        let sender = sender.unwrap_or_else(|| session.in_namespace(self.namespace.clone()));
        let guard = |((_, key), since)| Guard::Unchanged { key, since };
        let guards = watches.states.into_iter().map(guard).collect();
        let Some(of_steps) = program::transact(&sender, &steps, guards).await? else {
            return Ok(Reply::NullArray);
        };
        *session = after;
        for (place, publisher, call) in messages {
            replies[place] = Some(run_shared(&publisher, call).await.into());
        }

        let mut of_steps = of_steps.into_iter();
        let fill = |reply: Option<Reply>| reply.or_else(|| of_steps.next());
        Ok(Reply::array(replies.into_iter().filter_map(fill)))
    }
}

fn spans_namespaces() -> Fault {
    Fault(
        "EXECABORT Transaction discarded: it must stay in one namespace, and with one token."
            .into(),
    )
}
