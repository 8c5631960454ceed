//! Asking the replicas of several regions. A write goes to each far region through a relay.

use super::QuorumCall;
use crate::cluster::{OVERDUE, View};
use crate::coordinator::relay::Route;
use crate::env::Mark;
use crate::ring::ReplicaSet;
use crate::transport::PeerRequest;

impl QuorumCall {
    pub(super) fn ask_by_region(&mut self, view: &View, replicas: ReplicaSet) {
        let counted = view.counted(replicas, self.consistency.quorum);
        let write = match &self.call.request {
            PeerRequest::Replica(request) if request.written_bytes().is_some() => {
                Some(request.clone())
            }
            _ => None,
        };
        let mut unasked = Vec::from_iter(replicas.all().filter(|&node| self.is_unasked(node)));
        unasked.retain(|&node| write.is_some() || counted.contains(node));
        unasked.sort_by_key(|&node| view.region_of(node));

        for part in view.by_region(&unasked) {
            let far_write = write.as_ref().filter(|_| view.is_far(part[0]));
            let route = far_write.and_then(|it| Route::to(view, part, it, self.env().now()));
            let Some((write, route)) = far_write.zip(route) else {
                part.iter().for_each(|&node| self.ask(node));
                continue;
            };
            let (cluster, fence) = (self.replica.cluster(), self.call.fence);
            self.open.send_through(
                cluster,
                view,
                route.relay,
                &route.neighbours,
                fence,
                write.clone(),
            );
            self.widen_within(route.due_within(view));
            self.routes.push(route);
        }
    }

    pub(super) fn pass_by_silent_relays(&mut self) {
        for route in std::mem::take(&mut self.routes) {
            if !self.awaits(route.relay) {
                continue;
            }
            if route.is_silent(&self.view, self.env().now()) {
                self.env().mark(Mark::RelayPassedBy);
                route.neighbours.into_iter().for_each(|node| self.ask(node));
            } else {
                self.routes.push(route);
                self.widen_within(OVERDUE);
            }
        }
    }
}
