//! Looking at each home's copy of a record, without repairing any.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Coordinator;
use crate::cluster::{Calls, Failure, View};
use crate::ring::{NodeId, Shard};
use crate::transport::{Answer, Ask, Call, Refusal, ReplicaAsk};
use crate::version::{Address, Record};

const WAIT: Duration = Duration::from_secs(1);

impl Coordinator {
    /// The record at each home that answers.
    pub async fn copies(
        &self,
        view: &View,
        shard: Shard,
        address: &Address,
        deadline: Instant,
    ) -> BTreeMap<NodeId, Record> {
        let (cluster, mut copies) = (&self.replica.cluster, BTreeMap::new());
        let deadline = deadline.min(cluster.env.now() + WAIT);
        loop {
            let (stamp, mut calls) = (self.replica.stamp(view), Calls::default());
            let ask = ReplicaAsk::Read { shard, address: address.clone(), known: None, outline: false };
            let call = Call { edition: view.edition, stamp, ask: Ask::Replica(ask) };
            for home in view.homes(shard).into_iter().flat_map(|homes| homes.all()) {
                if home == view.me {
                    copies.extend(self.replica.read(stamp, shard, address).map(|own| (home, own.record)));
                } else {
                    calls.send(cluster, view, home, &call);
                }
            }
            while let Ok(Some((home, outcome))) = timeout_at(deadline, calls.next(cluster)).await {
                match outcome {
                    Ok(Answer::Copy { record: Some(record), .. }) => _ = copies.insert(home, record),
                    Err(Failure::Refused(Refusal::Stale(round))) => self.replica.hear(round),
                    _ => {}
                }
            }
            if self.replica.stamp(view) == stamp || cluster.env.now() >= deadline {
                return copies;
            }
        }
    }
}
