//! Routes each request from a client to the part of the node that answers it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::admin::Admin;
use super::clocks::Timekeeper;
use super::feed;
use super::insight::Insights;
use super::join::Joiner;
use super::membership::MembershipChanges;
use super::metrics;
use super::readiness::Readiness;
use super::requests::DataService;
use super::startup::Tuning;
use super::status::cluster_status;
use super::stop_check::check_stop;
use super::topology::topology;
use super::traffic::{RequestKind, Traffic};
use super::waits;
use crate::Error;
use crate::cluster::{Cluster, Execution, rotate_secret};
use crate::protocol::{DEFAULT_TIMEOUT, MAX_TIMEOUT, Options, Request, Response};
use crate::repair::Repair;
use crate::replica::Replica;
use crate::types::Keyspace;

pub(super) struct Router {
    cluster: Arc<Cluster>,
    replica: Arc<Replica>,
    repair: Arc<Repair>,
    traffic: Arc<Traffic>,
    data: DataService,
    admin: Admin,
    membership: MembershipChanges,
    insights: Arc<Insights>,
    timekeeper: Arc<Timekeeper>,
    readiness: Readiness,
}

impl Router {
    pub fn new(
        cluster: &Arc<Cluster>,
        replica: &Arc<Replica>,
        repair: &Arc<Repair>,
        keyspace: &Arc<Keyspace>,
        joiner: &Arc<Joiner>,
        timekeeper: &Arc<Timekeeper>,
        tuning: &Tuning,
    ) -> Self {
        let traffic = Arc::new(Traffic::new(cluster.env().now()));
        Self {
            cluster: cluster.clone(),
            replica: replica.clone(),
            repair: repair.clone(),
            data: DataService::new(keyspace, replica, &traffic, tuning),
            admin: Admin::new(cluster, repair),
            membership: MembershipChanges::new(cluster, repair, joiner),
            insights: Insights::new(cluster, replica, &traffic),
            timekeeper: timekeeper.clone(),
            readiness: Readiness::new(cluster, repair),
            traffic,
        }
    }

    pub fn insights(&self) -> &Arc<Insights> {
        &self.insights
    }

    /// Answers a request. Those for data are counted in the node's traffic.
    pub fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        let Some(kind) = RequestKind::of(&request) else {
            // There may be very many of these, so each has a future of just its own size.
            return match request {
                Request::Wait(wait) => waits::wait(&self.data, *wait).boxed(),
                Request::Feed(request) => feed::follow(&self.data, *request).boxed(),
                request => self.route(request).boxed(),
            };
        };
        match request {
            request if !self.cluster.env().knows_time() => self
                .counted(kind, || self.route_without_time(request))
                .boxed(),
            // Gets and puts bypass `route`, whose future is as large as that of the largest
            // request.
            Request::Key(request) => self.counted(kind, || self.data.key(request)).boxed(),
            request => self.counted(kind, || self.route(request)).boxed(),
        }
    }

    /// Refuses a write that the node has no room for, before its value has been received.
    pub fn screen_write(&self) -> Result<(), Error> {
        let outcome = self.data.check_room(self.cluster.env().now());
        if let Err(error) = &outcome {
            self.traffic
                .count(RequestKind::Write, Duration::ZERO, Some(error.code));
        }
        outcome
    }

    /// Whether the node is ready, or else what it waits for.
    pub fn readiness(&self) -> Result<(), String> {
        self.readiness.check()
    }

    /// Takes a closure, since a future that is passed in would be stored twice in this one.
    async fn counted<F: Future<Output = Result<Response, Error>>>(
        &self,
        kind: RequestKind,
        serve: impl FnOnce() -> F,
    ) -> F::Output {
        let began = self.cluster.env().now();
        let outcome = serve().await;

        let latency = self.cluster.env().now() - began;
        let error = outcome.as_ref().err().map(|error| error.code);
        self.traffic.count(kind, latency, error);
        outcome
    }

    /// Tries to learn the time first, out of the request's own timeout. If that fails, `types`
    /// refuses the request only if it depends on the time.
    async fn route_without_time(&self, mut request: Request) -> Result<Response, Error> {
        let mut fixed = Options::default();
        let options = request.options_mut().unwrap_or(&mut fixed);
        // A timeout that is too long is left as it is, to be refused.
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if timeout <= MAX_TIMEOUT {
            options.timeout = Some(self.timekeeper.try_to_learn_time(timeout).await);
        }
        self.route(request).await
    }

    async fn route(&self, request: Request) -> Result<Response, Error> {
        let Self {
            cluster,
            replica,
            repair,
            traffic,
            data,
            admin,
            membership,
            insights,
            timekeeper,
            readiness,
        } = self;
        let response = match request {
            Request::Key(request) => data.key(request).await?,
            Request::Scan {
                namespace,
                selection,
                options,
            } => data.scan(namespace, selection, options).await?,
            Request::ScanByHash {
                namespace,
                from,
                count,
            } => data.scan_by_hash(namespace, from, count).await?,
            Request::Batch {
                namespace,
                ops,
                options,
            } => data.batch(namespace, ops, options).await?,

            Request::CountKeys { namespace, options } => {
                data.count_keys(namespace, options).await?
            }
            Request::Transaction(transaction) => data.transaction(transaction).await?,
            request @ (Request::Wait(_) | Request::Feed(_)) => self.call(request).await?,
            Request::Flush { namespace } => data.flush(&namespace, admin).await?,

            Request::Query(request) => data.query(request).await?,
            Request::Indexes {
                namespace,
                name,
                counts_unindexed,
            } => {
                data.indexes(&namespace, name.as_deref(), counts_unindexed)
                    .await?
            }
            Request::CreateIndex {
                namespace,
                name,
                definition,
            } => {
                admin.create_index(&namespace, &name, &definition).await?;
                data.indexes(&namespace, Some(&name), false)
                    .await
                    .map_err(Error::maybe_applied)?
            }
            Request::DropIndex { namespace, name } => {
                admin.drop_index(&namespace, &name).await?;
                Response::Indexes(Default::default())
            }

            Request::Namespaces => Response::Namespaces(admin.namespaces()?),
            Request::Namespace { name } => Response::Namespace(admin.namespace(&name)?),
            Request::PutNamespace { name, settings } => {
                Response::Namespace(admin.put_namespace(&name, &settings).await?)
            }
            Request::DropNamespace { name } => {
                Response::Namespace(admin.drop_namespace(&name).await?)
            }
            Request::PutLibrary { name, library } => {
                Response::Count(admin.put_library(&name, library).await?)
            }
            Request::Libraries => Response::Libraries(admin.libraries()?),
            Request::StoredTokens => Response::StoredTokens(admin.stored_tokens()?),
            Request::RestoreTokens(tokens) => {
                Response::Tokens(admin.restore_tokens(&tokens).await?)
            }
            Request::RotateSecret(rotation) => {
                Response::Rotated(rotate_secret(cluster, *rotation).await?)
            }
            // For a token that has any, `api::access` has answered.
            Request::Limits => Response::Limits(Default::default()),
            Request::Tokens => Response::Tokens(admin.tokens()?),
            Request::CreateToken(token) => Response::NewToken(admin.create_token(token).await?),
            Request::RevokeToken { name } => Response::Tokens(admin.revoke_token(&name).await?),

            Request::Change { change, dry_run } => {
                let execution = Execution::from_dry_run(dry_run);
                Response::Plan(membership.change(change, execution).await?)
            }
            Request::Check { name } => Response::Check(check_stop(cluster, repair, &name).await?),

            Request::Status => Response::Status(cluster_status(cluster, replica, repair).await),
            Request::Topology => Response::Topology(topology(cluster)?),
            Request::Metrics => Response::Metrics(metrics::render(
                data.keyspace().coordinator(),
                repair,
                traffic,
                timekeeper,
                readiness.check().is_ok(),
            )),
            Request::Insight => Response::Insight(insights.gather().await?),
        };
        Ok(response)
    }
}
