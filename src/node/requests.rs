//! Routes each request from a client to the layer that answers it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Core;
use crate::api::{KeyOp, KeyRequest, Location, ReplicaStatus, Request, Response, Service, Topology};
use crate::ring::Partition;
use crate::types::Key;
use crate::{Code, Error};

/// Beyond this, more requests would only wait out their deadlines, and slow those that could succeed.
const MAX_REQUESTS: usize = 16_384;

impl Service for Core {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        match request {
            Request::Key(request) => self.serve_key(request).boxed(),
            Request::Status => self.status().map(|status| Ok(Response::Status(status))).boxed(),
            Request::Topology => std::future::ready(self.topology().map(Response::Topology)).boxed(),
            Request::Change { change, dry_run } => {
                self.change(change, dry_run).map(|plan| plan.map(Response::Plan)).boxed()
            }
            Request::Check { name } => {
                async move { self.check_stop(&name).await.map(Response::Check) }.boxed()
            }
        }
    }

    fn ready(&self) -> Result<(), String> {
        self.repair.readiness(&*self.cluster.member().map_err(|error| error.detail)?)
    }
}

impl Core {
    async fn serve_key(
        &self,
        KeyRequest { namespace, key, op, options }: KeyRequest,
    ) -> Result<Response, Error> {
        let slot = Slot::take(&self.requests)?;
        let (key, coordinator) = (Key::new(&self.cluster, &namespace, &key, &options)?, &self.coordinator);
        let (value, context) = match op {
            KeyOp::Get => return key.get(coordinator, slot.others >= self.busy_at).await.map(Response::Read),
            KeyOp::Locate => return Ok(Response::Location(Box::pin(self.locate(key)).await)),
            KeyOp::Put { value, context } => (Some(value), context),
            KeyOp::Delete { context } => (None, context),
        };
        key.set(coordinator, value, context).await.map(Response::Written)
    }

    async fn locate(&self, Key { view, shard, address, deadline, .. }: Key) -> Location {
        let copies = self.coordinator.copies(&view, shard, &address, deadline).await;
        let replicas = view.homes(shard).into_iter().flat_map(|homes| homes.all()).map(|home| {
            let copy = copies.get(&home).filter(|record| !record.is_empty());
            ReplicaStatus {
                name: view.name_of(home),
                alive: copies.contains_key(&home),
                versions: copy.map_or(0, |record| record.versions().len() as u32),
                digest: copy.map(|record| format!("{:016x}", record.digest(&address))),
            }
        });
        Location { partition: shard.partition.0.into(), replicas: replicas.collect() }
    }

    fn topology(&self) -> Result<Topology, Error> {
        let view = self.cluster.member()?;
        let seats = view.ring.seats();
        let address =
            |node| if node == view.me { Some(self.cluster.address.clone()) } else { view.address_of(node) };
        let width = view.namespaces.values().map(|namespace| namespace.n).max().unwrap_or(1);
        let preference = |index| {
            let homes = view.ring.homes(Partition(index as u16), width.into());
            homes.iter().map(|&home| seats.partition_point(|seat| seat.node < home) as u16).collect()
        };
        Ok(Topology {
            epoch: view.epoch,
            addresses: seats
                .iter()
                .map(|seat| address(seat.node).as_deref().unwrap_or_default().to_owned())
                .collect(),
            namespaces: view
                .namespaces
                .iter()
                .map(|(name, namespace)| (name.clone(), namespace.id.0, namespace.n))
                .collect(),
            preference: (0..view.ring.partitions()).map(preference).collect(),
        })
    }
}

/// One request's place among those under way.
struct Slot<'a> {
    count: &'a AtomicUsize,
    others: usize,
}

impl<'a> Slot<'a> {
    fn take(count: &'a AtomicUsize) -> Result<Self, Error> {
        let slot = Self { count, others: count.fetch_add(1, Relaxed) };
        (slot.others < MAX_REQUESTS)
            .then_some(slot)
            .ok_or_else(|| Error::new(Code::Overloaded, "too many requests are under way at this node"))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}
