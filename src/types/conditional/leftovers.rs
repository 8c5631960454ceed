//! Finishes or clears the proposals that no later request has.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::ForwardedCas;
use crate::env::Mark;
use crate::protocol::{CasOp, CasRequest};
use crate::types::Keyspace;

const PAUSE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(5);
const KEYS_AT_ONCE: usize = 32;

/// A shard's first live replica sees to those that it has held for a whole pause. Anti-entropy brings it the others'.
pub async fn settle_forever(keyspace: Arc<Keyspace>) {
    let (replica, env) = (
        keyspace.coordinator.replica(),
        keyspace.coordinator.replica().env(),
    );
    let mut earlier = BTreeSet::new();
    loop {
        env.sleep_about(PAUSE).await;
        let Some(view) = replica.cluster().view() else {
            continue;
        };
        let own = view.shards().filter(|(_, replicas)| {
            replicas
                .current
                .iter()
                .find(|&&replica| view.is_alive(replica))
                == Some(&view.me)
        });
        let held = own.flat_map(|(shard, _)| {
            replica
                .trees()
                .proposals(shard)
                .into_iter()
                .map(move |open| (shard, open))
        });
        let held: BTreeSet<_> = held.collect();
        let settle = held
            .intersection(&earlier)
            .cloned()
            .map(|(shard, (address, _))| {
                env.mark(Mark::StaleProposalSettled);
                let job = ForwardedCas {
                    namespace: shard.namespace,
                    address,
                    step: CasRequest::new(CasOp::Read),
                    ttl: None,
                    generations: (0, 0),
                };
                let keyspace = &keyspace;
                // Whatever the read answers, it has been through a round.
                async move { _ = keyspace.enqueue(shard, job, env.now() + TIMEOUT).await }
            });
        stream::iter(settle.collect::<Vec<_>>())
            .buffer_unordered(KEYS_AT_ONCE)
            .count()
            .await;
        earlier = held;
    }
}
