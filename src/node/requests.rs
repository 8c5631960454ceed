//! Admits the requests for data, and hands them to `types`.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::admin::Admin;
use super::admission::{AdmissionControl, Admitted};
use super::flush::flush;
use super::keys::{KEYS_AT_ONCE, check_batch, run_batch, run_key_op};
use super::long_writes::LongWriteLimiter;
use super::pacing::Pacer;
use super::repeats::{admit_ticket, run_once};
use super::startup::Tuning;
use super::traffic::Traffic;
use crate::Error;
use crate::api::LONG_VALUE;
use crate::env::Mark;
use crate::protocol::{
    BatchOp, FeedRequest, KeyOp, KeyRequest, MAX_KEY, Options, QueryRequest, Request, Response,
    Selection, Transaction,
};
use crate::replica::Replica;
use crate::types::{
    Keyspace, Look, Scope, admit_manifests, count_keys, index_statuses, query, read_feed, scan,
    scan_by_hash, submit,
};

/// A scan holds a page from every node, so it counts as this many requests.
const SCAN_WEIGHT: usize = 128;
/// Most looks at a feed find a few keys, and many followers may be woken at once.
const FEED_WEIGHT: usize = 4;

/// Serves requests on single keys, scans and batches.
pub(super) struct DataService {
    keyspace: Arc<Keyspace>,
    replica: Arc<Replica>,
    traffic: Arc<Traffic>,
    admission: AdmissionControl,
    pacer: Pacer,
    long_writes: LongWriteLimiter,
    /// As in [`Tuning`].
    busy_at: usize,
    paced_from: usize,
}

impl DataService {
    pub fn new(
        keyspace: &Arc<Keyspace>,
        replica: &Arc<Replica>,
        traffic: &Arc<Traffic>,
        tuning: &Tuning,
    ) -> Self {
        Self {
            keyspace: keyspace.clone(),
            replica: replica.clone(),
            traffic: traffic.clone(),
            admission: AdmissionControl::default(),
            pacer: Pacer::new(),
            long_writes: LongWriteLimiter::new(),
            busy_at: tuning.busy_at,
            paced_from: tuning.paced_from,
        }
    }

    pub fn keyspace(&self) -> &Arc<Keyspace> {
        &self.keyspace
    }

    /// Fails if a request on a single key would be refused for overload.
    pub fn check_room(&self, now: Instant) -> Result<(), Error> {
        self.admit_single(now).map(drop)
    }

    /// Serves a request on a single key.
    pub async fn key(&self, mut request: KeyRequest) -> Result<Response, Error> {
        let mut scope = Scope::new(&self.keyspace, &request.namespace, &request.options)?;
        let admitted = self.admit_single(scope.began())?;
        scope.set_under_load(admitted.weight_of_others() >= self.busy_at);
        if request.op.is_write() {
            scope.keep_write_local();
        }
        if matches!(request.op, KeyOp::Replace { .. } | KeyOp::Assign { .. }) {
            scope.overwrite_siblings();
        }

        self.note_hot_key(&scope, &request.key, scope.is_under_load());
        if admitted.weight_of_others() >= self.paced_from {
            self.replica.env().mark(Mark::RequestPaced);
            Box::pin(self.pacer.wait(scope.began(), scope.deadline())).await?;
        }

        // A plain put or get takes none of these three ways.
        if request.op.writes_large_value() {
            scope.make_durable();
            Box::pin(admit_manifests(&scope, &mut request)).await?;
        }
        admit_ticket(&scope, &mut request)?;
        if scope.namespace().transactions && !matches!(request.op, KeyOp::Locate) {
            let outcome = transact(&scope, Request::Key(request)).await;
            admitted.finish(&outcome);
            return outcome;
        }
        if let Some(idempotency_key) = request.options.idempotency_key.take()
            && request.op.is_write()
        {
            let outcome = run_once_boxed(&scope, request, idempotency_key).await;
            admitted.finish(&outcome);
            return outcome;
        }
        let KeyRequest {
            key,
            field,
            op,
            options,
            ..
        } = request;

        let bytes = op.value_bytes();
        let work = || run_key_op(&scope, &key, field.as_deref(), op, options.ttl);
        let outcome = if bytes < LONG_VALUE {
            work().await
        } else {
            let timeout = scope.deadline() - scope.began();
            let is_disk_behind = || self.replica.store().is_behind();
            Box::pin(self.long_writes.run(bytes, timeout, is_disk_behind, work())).await
        };
        admitted.finish(&outcome);
        outcome
    }

    fn note_hot_key(&self, scope: &Scope, key: &[u8], only_samples: bool) {
        // The key's length has not been checked yet.
        let bounded_key = &key[..key.len().min(MAX_KEY)];
        let hot_keys = self.traffic.hot_keys();
        if only_samples {
            hot_keys.sample(scope.namespace().id, bounded_key, scope.began());
        } else {
            hot_keys.count(scope.namespace().id, bounded_key, scope.began());
        }
    }

    pub async fn transaction(&self, transaction: Box<Transaction>) -> Result<Response, Error> {
        let scope = Scope::new(&self.keyspace, &transaction.namespace, &transaction.options)?;
        if !scope.namespace().transactions {
            return Err(Error::needs_transactions("a transaction"));
        }
        let admitted = self.admit_single(scope.began())?;
        if let Some(key) = transaction.keys().next() {
            self.note_hot_key(&scope, key, true);
        }
        let outcome = transact(&scope, Request::Transaction(transaction)).await;
        admitted.finish(&outcome);
        outcome
    }

    pub async fn scan(
        &self,
        namespace: String,
        selection: Selection,
        options: Options,
    ) -> Result<Response, Error> {
        let (_admitted, scope) = self.admit_bulk(&namespace, &options, SCAN_WEIGHT)?;
        if scope.namespace().transactions {
            let request = Request::Scan {
                namespace,
                selection,
                options,
            };
            return transact(&scope, request).await;
        }
        scan(&scope, &selection).await.map(Response::Page)
    }

    pub async fn scan_by_hash(
        &self,
        namespace: String,
        from: u64,
        count: usize,
    ) -> Result<Response, Error> {
        let (_admitted, scope) = self.admit_bulk(&namespace, &Options::default(), SCAN_WEIGHT)?;
        if scope.namespace().transactions {
            let request = Request::ScanByHash {
                namespace,
                from,
                count,
            };
            return transact(&scope, request).await;
        }
        scan_by_hash(&scope, from, count).await.map(Response::Page)
    }

    pub async fn count_keys(&self, namespace: String, options: Options) -> Result<Response, Error> {
        let (_admitted, scope) = self.admit_bulk(&namespace, &options, SCAN_WEIGHT)?;
        if scope.namespace().transactions {
            return transact(&scope, Request::CountKeys { namespace, options }).await;
        }
        Ok(Response::Count(count_keys(&scope).await? as i64))
    }

    pub async fn query(&self, request: Box<QueryRequest>) -> Result<Response, Error> {
        let (_admitted, mut scope) =
            self.admit_bulk(&request.namespace, &request.options, SCAN_WEIGHT)?;
        if scope.namespace().transactions {
            return transact(&scope, Request::Query(request)).await;
        }
        // It reads many keys, and only R copies of each.
        scope.set_under_load(true);
        Box::pin(query(&scope, &request)).await
    }

    pub async fn indexes(
        &self,
        namespace: &str,
        name: Option<&str>,
        counts_unindexed: bool,
    ) -> Result<Response, Error> {
        let (_admitted, scope) = self.admit_bulk(namespace, &Options::default(), SCAN_WEIGHT)?;
        Box::pin(index_statuses(&scope, name, counts_unindexed))
            .await
            .map(Response::Indexes)
    }

    /// One look at a feed.
    pub async fn feed(&self, request: &FeedRequest) -> Result<Look, Error> {
        let _admitted = self.admission.admit_bulk(FEED_WEIGHT)?;
        Box::pin(read_feed(&self.keyspace, request)).await
    }

    pub async fn flush(&self, namespace: &str, admin: &Admin) -> Result<Response, Error> {
        let (_admitted, scope) = self.admit_bulk(namespace, &Options::default(), SCAN_WEIGHT)?;
        flush(&scope, admin).await.map(|()| Response::Count(0))
    }

    pub async fn batch(
        &self,
        namespace: String,
        mut ops: Vec<BatchOp>,
        options: Options,
    ) -> Result<Response, Error> {
        let weight = ops.len().min(KEYS_AT_ONCE);
        let (_admitted, mut scope) = self.admit_bulk(&namespace, &options, weight)?;
        if ops.iter().all(|it| it.op.is_write()) {
            scope.keep_write_local();
        }
        check_batch(&mut ops)?;
        if scope.namespace().transactions {
            let request = Request::Batch {
                namespace,
                ops,
                options,
            };
            return transact(&scope, request).await;
        }
        if options.idempotency_key.is_some() {
            return Err(Error::needs_transactions("an idempotency key on a batch"));
        }
        let outcomes = run_batch(&scope, ops, options.ttl).await?;
        Ok(Response::Batch(outcomes))
    }

    fn admit_single(&self, now: Instant) -> Result<Admitted<'_>, Error> {
        self.admission
            .admit_single(now, || self.keyspace.coordinator().parked_reads())
    }

    /// Admits a scan or a batch, which counts as `weight` requests.
    fn admit_bulk(
        &self,
        namespace: &str,
        options: &Options,
        weight: usize,
    ) -> Result<(Admitted<'_>, Scope<'_>), Error> {
        let admitted = self.admission.admit_bulk(weight)?;
        let mut scope = Scope::new(&self.keyspace, namespace, options)?;
        scope.set_under_load(admitted.weight_of_others() + weight > self.busy_at);
        Ok((admitted, scope))
    }
}

/// Boxed, to keep small the futures of the requests in other namespaces.
#[inline(never)]
fn transact<'a>(scope: &'a Scope, request: Request) -> BoxFuture<'a, Result<Response, Error>> {
    Box::pin(submit(scope, request))
}

/// Boxed for the same reason.
#[inline(never)]
fn run_once_boxed<'a>(
    scope: &'a Scope,
    request: KeyRequest,
    idempotency_key: String,
) -> BoxFuture<'a, Result<Response, Error>> {
    Box::pin(run_once(scope, request, idempotency_key))
}
