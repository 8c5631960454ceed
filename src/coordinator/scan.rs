//! Reads of a range of keys across the whole ring.
//!
//! Each node gets one request, and answers for all its shards. The scan needs R whole copies of every
//! shard among the answers.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::canvass::{Halt, homes};
use super::shortfall::Need;
use super::{Coordinator, Sheets};
use crate::Error;
use crate::cluster::{Calls, Failure, View};
use crate::env::Mark;
use crate::ring::{Namespace, NodeId, Partition, Quorum, Shard};
use crate::transport::{Answer, Ask, Call, Refusal, ReplicaAsk, Sheet};
use crate::version::Window;

impl Coordinator {
    pub async fn scan(
        &self,
        mut view: Arc<View>,
        namespace: &Namespace,
        window: &Window,
        outline: bool,
        quorum: Quorum,
        deadline: Instant,
    ) -> Result<Sheets, Error> {
        loop {
            // A node holds only its share of the first keys, give or take.
            let share = window.limit * usize::from(namespace.n) / view.ring.seats().len().max(1);
            let limit = window.limit.min(share + share / 2 + 8);
            let window = Box::new(Window { limit, ..window.clone() });
            let ask = ReplicaAsk::Scan { namespace: namespace.id, window: window.clone(), outline };
            match self.gather_sheets(&view, namespace, ask, quorum, deadline).await {
                Ok(sheets) => return Ok(Sheets::merge(self.replica.env(), &sheets, Some(&window))),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Outdated) => self.replica.env().mark(Mark::ScanRetried),
            }
            view = self.fresh_view(deadline).await?;
        }
    }

    async fn gather_sheets(
        &self,
        view: &Arc<View>,
        namespace: &Namespace,
        ask: ReplicaAsk,
        quorum: Quorum,
        deadline: Instant,
    ) -> Result<Vec<(NodeId, Box<Sheet>)>, Halt> {
        let (cluster, stamp, mut calls) = (&self.replica.cluster, self.replica.stamp(view), Calls::default());
        let call = Call { edition: view.edition, stamp, ask: Ask::Replica(ask.clone()) };
        view.peers().for_each(|peer| calls.send(cluster, view, peer, &call));
        let (replica, own) = (self.replica.clone(), view.clone());
        calls.add_own(view.me, async move { replica.serve(&own, own.me, stamp, ask).await });

        let (mut sheets, mut failures) = (Vec::<(NodeId, Box<Sheet>)>::new(), Vec::new());
        // Quorums only grow, so each partition is passed once.
        for partition in (0..view.ring.partitions()).map(|index| Partition(index as u16)) {
            let homes = homes(&self.replica, view, Shard { namespace: namespace.id, partition });
            let need = Need { view, homes, quorum };
            loop {
                let is_whole = |home| {
                    sheets.iter().any(|(node, sheet)| {
                        *node == home && sheet.refilling.binary_search(&partition).is_err()
                    })
                };
                if homes.have_quorum(quorum, is_whole) {
                    break;
                }
                if !homes
                    .have_quorum(quorum, |home| is_whole(home) || calls.awaited().any(|node| node == home))
                {
                    let refilling = sheets.iter().map(|(node, _)| *node).filter(|&node| !is_whole(node));
                    failures.extend(refilling.map(|node| (node, Failure::refilling())));
                    failures.retain(|(node, _)| homes.contains(*node));
                    return Err(Halt::Failed(need.unmet(&failures)));
                }
                match timeout_at(deadline, calls.next(cluster)).await {
                    Ok(Some((node, Ok(Answer::Sheet(sheet))))) => sheets.push((node, sheet)),
                    Ok(Some((node, Ok(_)))) => failures.push((node, Failure::garbled())),
                    Ok(Some((node, Err(failure)))) => {
                        if let Failure::Refused(Refusal::Stale(round)) = failure {
                            self.replica.hear(round);
                            let _ = timeout_at(deadline, cluster.catch_up(view, node)).await;
                        }
                        if self.replica.standing().stamp != stamp {
                            return Err(Halt::Outdated);
                        }
                        failures.push((node, failure));
                    }
                    Ok(None) | Err(_) => {
                        return Err(Halt::Failed(
                            need.late(calls.awaited().filter(|&node| homes.contains(node))),
                        ));
                    }
                }
            }
        }
        Ok(sheets)
    }
}
