//! Routes each request from a client to the layer that answers it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Core;
use super::keys::{KEYS_AT_ONCE, run_batch, run_key_op};
use super::overload::Slot;
use super::traffic::{Traffic, WRITE};
use crate::Error;
use crate::api::{LARGE_VALUE, Service};
use crate::config::ClusterConfig;
use crate::protocol::{
    KeyOp, KeyRequest, MAX_KEY, Options, Partition, Request, Response, Topology,
};
use crate::types::{Scope, scan, scan_by_hash};

/// A scan holds a page from every node, so it counts as this many requests.
const SCAN_WEIGHT: usize = 128;

impl Service for Core {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        match (Traffic::kind_of(&request), request) {
            (Some(kind), Request::Key(request)) => {
                self.counted(kind, || self.serve_key(request)).boxed()
            }
            (Some(kind), request) => self.counted(kind, || self.route(request)).boxed(),
            (None, request) => self.route(request),
        }
    }

    fn screen_write(&self) -> Result<(), Error> {
        let admitted = self.workload.admit_single(self.cluster.env().now());
        admitted
            .map(drop)
            .inspect_err(|error| self.traffic.count(WRITE, Duration::ZERO, Some(error.code)))
    }

    fn ready(&self) -> Result<(), String> {
        self.repair
            .readiness(&*self.cluster.member().map_err(|error| error.detail)?)
    }

    fn config(&self) -> Result<Arc<ClusterConfig>, Error> {
        Ok(self.cluster.member()?.config.clone())
    }
}

impl Core {
    async fn counted<F: Future<Output = Result<Response, Error>>>(
        &self,
        kind: usize,
        serve: impl FnOnce() -> F,
    ) -> F::Output {
        let (began, result) = (self.cluster.env().now(), serve().await);
        self.traffic.count(
            kind,
            self.cluster.env().now() - began,
            result.as_ref().err().map(|error| error.code),
        );
        result
    }

    fn route(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        match request {
            Request::Key(request) => self.serve_key(request).boxed(),
            Request::Tokens => std::future::ready(self.tokens().map(Response::Tokens)).boxed(),
            Request::CreateToken(token) => self
                .create_token(token)
                .map(|token| token.map(Response::NewToken))
                .boxed(),
            Request::RevokeToken { name } => {
                Box::pin(async move { self.revoke_token(&name).await.map(Response::Tokens) })
            }
            Request::PutLibrary { name, library } => {
                Box::pin(async move { self.put_library(&name, library).await.map(Response::Count) })
            }
            Request::Metrics => std::future::ready(Ok(Response::Metrics(self.metrics()))).boxed(),
            Request::Insight => self
                .insight()
                .map(|insight| insight.map(Response::Insight))
                .boxed(),
            Request::Scan {
                namespace,
                selection,
                options,
            } => Box::pin(async move {
                let (_slot, scope) = self.admit(&namespace, &options, SCAN_WEIGHT)?;
                scan(&scope, &selection).await.map(Response::Page)
            }),
            Request::ScanByHash {
                namespace,
                from,
                count,
            } => Box::pin(async move {
                let (_slot, scope) = self.admit(&namespace, &Options::default(), SCAN_WEIGHT)?;
                scan_by_hash(&scope, from, count).await.map(Response::Page)
            }),
            Request::Batch {
                namespace,
                ops,
                options,
            } => Box::pin(async move {
                let (_slot, scope) =
                    self.admit(&namespace, &options, ops.len().min(KEYS_AT_ONCE))?;
                run_batch(&scope, ops, options.ttl)
                    .await
                    .map(Response::Batch)
            }),
            Request::Namespaces => {
                std::future::ready(self.namespaces().map(Response::Namespaces)).boxed()
            }
            Request::Namespace { name } => Box::pin(async move {
                Ok(Response::Namespace(
                    self.cluster.member()?.find_namespace(&name)?.settings(),
                ))
            }),
            Request::PutNamespace { name, settings } => Box::pin(async move {
                self.put_namespace(&name, &settings)
                    .await
                    .map(Response::Namespace)
            }),
            Request::DropNamespace { name } => {
                Box::pin(async move { self.drop_namespace(&name).await.map(Response::Namespace) })
            }
            Request::Status => self
                .status()
                .map(|status| Ok(Response::Status(status)))
                .boxed(),
            Request::Topology => {
                std::future::ready(self.topology().map(Response::Topology)).boxed()
            }
            Request::Change { change, dry_run } => self
                .change(change, dry_run)
                .map(|plan| plan.map(Response::Plan))
                .boxed(),
            Request::Check { name } => {
                async move { self.check_stop(&name).await.map(Response::Check) }.boxed()
            }
        }
    }

    async fn serve_key(
        &self,
        KeyRequest {
            namespace,
            key,
            field,
            op,
            options,
        }: KeyRequest,
    ) -> Result<Response, Error> {
        let mut scope = Scope::new(&self.keyspace, &namespace, &options)?;
        let slot = self.workload.admit_single(scope.began())?;
        scope.set_under_load(slot.others >= self.busy_at);
        if matches!(op, KeyOp::Replace { .. } | KeyOp::Assign { .. }) {
            scope.overwrite_siblings();
        }
        self.traffic.touch(
            scope.namespace().id,
            &key[..key.len().min(MAX_KEY)],
            scope.is_under_load(),
            scope.began(),
        );
        let bytes = op.value_bytes();
        let work = || run_key_op(&scope, &key, field.as_deref(), op, options.ttl);
        let is_disk_behind = || self.replica.store().is_behind();
        let outcome = match bytes {
            ..LARGE_VALUE => work().await,
            _ => {
                Box::pin(self.window.pass(
                    bytes,
                    scope.deadline() - scope.began(),
                    is_disk_behind,
                    work(),
                ))
                .await
            }
        };
        slot.finish(&outcome);
        outcome
    }

    /// Takes room for so many `keys` at once.
    fn admit(
        &self,
        namespace: &str,
        options: &Options,
        keys: usize,
    ) -> Result<(Slot<'_>, Scope<'_>), Error> {
        let slot = self.workload.admit_bulk(keys)?;
        let mut scope = Scope::new(&self.keyspace, namespace, options)?;
        scope.set_under_load(slot.others + keys > self.busy_at);
        Ok((slot, scope))
    }

    fn topology(&self) -> Result<Topology, Error> {
        let view = self.cluster.member()?;
        let seats = view.ring.members();
        let address = |node| {
            if node == view.me {
                Some(self.cluster.address().clone())
            } else {
                view.address_of(node)
            }
        };
        let width = view
            .namespaces
            .values()
            .map(|namespace| namespace.n)
            .max()
            .unwrap_or(1);
        let preference = |index| {
            let replicas = view.ring.replicas(Partition(index as u16), width.into());
            replicas
                .iter()
                .map(|&replica| seats.partition_point(|seat| seat.node < replica) as u16)
                .collect()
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
