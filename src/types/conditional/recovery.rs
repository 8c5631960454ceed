//! The background task that finishes or clears the proposals that replicas still hold.
//!
//! Any Paxos round on an address does that, but no client may ever start another. A proposal would
//! then stay undecided, and keep its record from being reaped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::propose::propose;
use super::request::ForwardedCas;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Mark;
use crate::protocol::{CasOp, CasRequest};
use crate::types::keyspace::Keyspace;
use crate::types::transactions::AbandonedRegisters;
use crate::version::Address;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(5);
const KEYS_AT_ONCE: usize = 32;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HeldProposal {
    shard: Shard,
    address: Address,
    ballot: u64,
}

/// Runs a Paxos round for each proposal that this node has held for a whole interval, and takes over
/// the registers that are left with unstored records for as long.
pub async fn finish_proposals_forever(keyspace: Arc<Keyspace>) {
    let env = keyspace.env();
    let mut held_before = BTreeSet::new();
    let mut registers = AbandonedRegisters::default();
    loop {
        env.sleep_about(CHECK_INTERVAL).await;
        let Some(view) = keyspace.view() else {
            continue;
        };

        let held = held_proposals(&keyspace, &view);
        let mut rounds = Vec::new();
        for stale in held.intersection(&held_before) {
            env.mark(Mark::StaleProposalSettled);
            rounds.push(run_round(&keyspace, stale.shard, stale.address.clone()));
        }
        stream::iter(rounds)
            .buffer_unordered(KEYS_AT_ONCE)
            .count()
            .await;
        held_before = held;
        registers.take_over(&keyspace, &view).await;
    }
}

/// The proposals in the shards of which this node is the first live replica. Anti-entropy brings it
/// those that only other replicas have accepted, unless its disk is full. So a node whose own disk
/// is full does not count on the first replica, and looks after all that it holds.
fn held_proposals(keyspace: &Keyspace, view: &View) -> BTreeSet<HeldProposal> {
    let mut held = BTreeSet::new();
    for shard in keyspace.replica().trees().occupied(view) {
        let Some(replicas) = view.replicas(shard) else {
            continue;
        };
        let first_alive = replicas.current.iter().find(|&&node| view.is_alive(node));
        let needs_room = keyspace.replica().store().is_full() && replicas.contains(view.me);
        if first_alive != Some(&view.me) && !needs_room {
            continue;
        }
        for (address, ballot) in keyspace.replica().trees().proposals(shard) {
            held.insert(HeldProposal {
                shard,
                address,
                ballot,
            });
        }
    }
    held
}

/// Proposes a read. Only its Paxos round matters, so the answer is dropped.
async fn run_round(keyspace: &Arc<Keyspace>, shard: Shard, address: Address) {
    let read = ForwardedCas::new(shard.namespace, address, CasRequest::new(CasOp::Read));
    let deadline = keyspace.env().now() + TIMEOUT;
    let _ = propose(keyspace, shard, read, deadline).await;
}
