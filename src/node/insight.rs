//! What the dashboard shows beyond the status, gathered from every node.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;

use super::Core;
use super::traffic::LATENCY_BOUNDS;
use crate::Error;
use crate::api::http::wire::encode_bytes;
use crate::cluster::View;
use crate::protocol::{Insight, NodeTraffic, NotableKey, Partition};
use crate::transport::{Activity, Fence, Notable, PeerRequest, PeerResponse};

const WAIT: Duration = Duration::from_millis(500);

impl Core {
    pub(super) async fn insight(&self) -> Result<Insight, Error> {
        let view = self.cluster.member()?;
        let asked = view
            .peers()
            .filter(|&peer| view.is_alive(peer))
            .map(async |peer| {
                let answer = self
                    .cluster
                    .ask(&view, peer, Fence::default(), PeerRequest::Activity, WAIT)
                    .await;
                if let Ok(PeerResponse::Activity(activity)) = answer {
                    Some((peer, *activity))
                } else {
                    None
                }
            });
        let mut all: BTreeMap<_, _> = join_all(asked.collect::<Vec<_>>())
            .await
            .into_iter()
            .flatten()
            .collect();
        all.insert(view.me, self.activity(&view));
        let owner = |index| {
            view.ring
                .replicas(Partition(index as u16), 1)
                .first()
                .map(|&node| view.name_of(node))
        };
        Ok(Insight {
            owners: (0..view.ring.partitions()).filter_map(owner).collect(),
            latency_bounds: LATENCY_BOUNDS.into(),
            hottest: ranking(
                &view,
                all.values().flat_map(|node| &node.hottest),
                |a, b| a + b,
            ),
            largest: ranking(&view, all.values().flat_map(|node| &node.largest), f64::max),
            traffic: Vec::from_iter(all.into_iter().map(
                |(
                    node,
                    Activity {
                        requests,
                        failures,
                        latencies,
                        ..
                    },
                )| NodeTraffic {
                    name: view.name_of(node),
                    requests,
                    failures,
                    latencies,
                },
            )),
        })
    }

    pub(super) fn activity(&self, view: &View) -> Activity {
        let largest = view.shards().filter_map(|(shard, _)| {
            let largest = self.replica.trees().largest(shard)?;
            Some(Notable {
                namespace: shard.namespace,
                key: largest.address.key(),
                amount: largest.bytes as f64,
            })
        });
        self.traffic
            .activity(self.cluster.env().now(), Notable::top(largest))
    }
}

fn ranking<'a>(
    view: &View,
    reported: impl Iterator<Item = &'a Notable>,
    combine: fn(f64, f64) -> f64,
) -> Vec<NotableKey> {
    let mut amounts = BTreeMap::new();
    for Notable {
        namespace,
        key,
        amount,
    } in reported
    {
        let sum = amounts.entry((*namespace, key.clone())).or_insert(0.0);
        *sum = combine(*sum, *amount);
    }
    let top = Notable::top(
        amounts
            .into_iter()
            .map(|((namespace, key), amount)| Notable {
                namespace,
                key,
                amount,
            }),
    );
    let named = top.into_iter().filter_map(
        |Notable {
             namespace,
             key,
             amount,
         }| {
            let (name, _) = view
                .namespaces
                .iter()
                .find(|(_, known)| known.id == namespace)?;
            let (key, key_base64) = encode_bytes(&key);
            Some(NotableKey {
                namespace: name.clone(),
                key,
                key_base64,
                amount,
            })
        },
    );
    named.collect()
}
