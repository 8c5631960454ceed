//! The transactions that nodes submit by themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sequencer::{is_first_candidate, register_shard};
use super::state::State;
use super::submit::submit;
use crate::Error;
use crate::cluster::View;
use crate::protocol::{
    DEFAULT_TIMEOUT, KeyOp, NamespaceId, Operation, Outcome, Request, Response, Transacted,
    Transaction,
};
use crate::storage::Reader;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::version::{Address, Kind};

/// Finds the registers in which a dead sequencer has left unstored records. Any request would have those
/// stored, but none may come.
#[derive(Default)]
pub struct AbandonedRegisters {
    /// The vote of each register that held records at the last look.
    votes: BTreeMap<NamespaceId, u64>,
}

impl AbandonedRegisters {
    /// Submits an empty transaction wherever the same vote holds records as at the last call.
    pub async fn take_over(&mut self, keyspace: &Arc<Keyspace>, view: &View) {
        let earlier = std::mem::take(&mut self.votes);
        for namespace in view.namespaces.values().filter(|it| it.transactions) {
            let Some(vote) = vote_with_records(keyspace, view, namespace.id).await else {
                continue;
            };
            self.votes.insert(namespace.id, vote);
            if earlier.get(&namespace.id) == Some(&vote) {
                let _ = transact(keyspace, namespace.id, Vec::new()).await;
            }
        }
    }
}

/// `None` also if another node comes first in taking over.
async fn vote_with_records(keyspace: &Keyspace, view: &View, id: NamespaceId) -> Option<u64> {
    if !is_first_candidate(view, id) {
        return None;
    }
    let replica = keyspace.replica();
    let address = Address::register();
    let shard = register_shard(view, id);
    let records = replica.records();
    let read = records.read(Reader::Background, replica.fence(view), shard, &address);
    let register = read.await.ok()?.record;
    let (_, unstored) = State::of(&register).ok()?;
    let vote = register.register()?.dot.counter;
    (!unstored.is_empty()).then_some(vote)
}

/// Has the sequencer delete what has expired at these heads, and among the elements of those that are due.
pub async fn drop_expired(
    keyspace: &Arc<Keyspace>,
    namespace: NamespaceId,
    addresses: Vec<Address>,
) -> Result<(), Error> {
    let operation = |address: &Address| {
        let elements = address.is(Kind::ElementsDue);
        Operation::new(address.key(), KeyOp::DropExpired { elements })
    };
    let (heads, collections): (Vec<_>, Vec<_>) = addresses.iter().partition(|it| it.is(Kind::Head));
    if !heads.is_empty() {
        drop_together(
            keyspace,
            namespace,
            heads.into_iter().map(operation).collect(),
        )
        .await?;
    }
    // Each may be a lot of work, for which other transactions wait.
    for collection in collections {
        drop_together(keyspace, namespace, vec![operation(collection)]).await?;
    }
    Ok(())
}

async fn drop_together(
    keyspace: &Arc<Keyspace>,
    namespace: NamespaceId,
    ops: Vec<Operation>,
) -> Result<(), Error> {
    let keys = Vec::from_iter(ops.iter().map(|it| it.key.clone()));
    let results = transact(keyspace, namespace, ops).await?.results;
    let dropped = std::iter::zip(keys, results)
        .filter(|(_, it)| matches!(it, Outcome::Ok(Response::Count(1))));
    let dropped = dropped.map(|(key, _)| key).collect();
    keyspace
        .channels()
        .publish_expiries(namespace, dropped)
        .await;
    Ok(())
}

async fn transact(
    keyspace: &Arc<Keyspace>,
    namespace: NamespaceId,
    ops: Vec<Operation>,
) -> Result<Transacted, Error> {
    let scope = Scope::internal(keyspace, namespace, keyspace.env().now() + DEFAULT_TIMEOUT)?;
    let transaction = Transaction {
        ops,
        ..Transaction::default()
    };
    let request = Request::Transaction(Box::new(transaction));
    submit(&scope, request).await?.try_into()
}
