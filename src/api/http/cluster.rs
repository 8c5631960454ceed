//! The routes about the cluster: status, probes and changes of membership.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Uri};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::target::{self, Query};
use super::{bad_request, mismatched, problem, wire};
use crate::api::{self, Change, ClusterStatus, KeyOp, KeyRequest, Plan, Request, Service};
use crate::{Code, Error};

pub(super) fn routes(service: Arc<dyn Service>, stopping: CancellationToken) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/v1/locate/{*key}", get(locate))
        .route("/v1/cluster", get(status))
        .route("/v1/cluster/check", get(check))
        .route("/v1/cluster/join", change(|query| Ok(Change::Join { seed: query.required("seed")? })))
        .route("/v1/cluster/leave", change(|query| Ok(Change::Leave { name: query.required("name")? })))
        .route(
            "/v1/cluster/remove",
            change(|query| Ok(Change::Remove { name: query.required("name")?, force: query.flag("force")? })),
        )
        .route("/v1/cluster/abort", change(|_| Ok(Change::Abort)))
        .method_not_allowed_fallback(|method: Method, uri: Uri| async move {
            problem::response(
                &Error::new(Code::BadMethod, format!("{} does not take {method}", uri.path())),
                &method,
            )
        })
        .fallback(|method: Method, uri: Uri| async move {
            let detail = format!("there is nothing at {}: keys are at /v1/kv/default/{{key}}", uri.path());
            problem::response(&Error::new(Code::UnknownRoute, detail), &method)
        })
        .with_state(Cluster { service, stopping })
}

#[derive(Clone)]
struct Cluster {
    service: Arc<dyn Service>,
    stopping: CancellationToken,
}

/// The failure of a read.
struct ReadError(Error);

async fn ready(State(cluster): State<Cluster>) -> Result<&'static str, ReadError> {
    cluster.service.ready().map_err(|waiting| Error::new(Code::Unavailable, waiting))?;
    Ok("ready\n")
}

async fn locate(State(cluster): State<Cluster>, uri: Uri) -> Result<Response, ReadError> {
    let request = target::key_request(uri.path().strip_prefix("/v1/locate/").unwrap_or_default(), &uri)?;
    match cluster.service.call(Request::Key(KeyRequest { op: KeyOp::Locate, ..request })).await? {
        api::Response::Location(location) => Ok(json(&location)),
        _ => Err(mismatched().into()),
    }
}

async fn status(State(cluster): State<Cluster>, uri: Uri) -> Result<Response, ReadError> {
    Query::of(&uri)?.finish()?;
    Ok(json(&cluster.status().await?))
}

async fn check(State(cluster): State<Cluster>, uri: Uri) -> Result<Response, ReadError> {
    let mut query = Query::of(&uri)?;
    let name = query.required("name")?;
    query.finish()?;
    match cluster.service.call(Request::Check { name }).await? {
        api::Response::Check(check) => Ok(json(&check)),
        _ => Err(mismatched().into()),
    }
}

type ParseChange = fn(&mut Query) -> Result<Change, Error>;

fn change(parse: ParseChange) -> MethodRouter<Cluster> {
    post(move |State(cluster): State<Cluster>, uri: Uri, body: Bytes| async move {
        match cluster.change(parse, &uri, &body).await {
            Ok(plan) => json(&plan),
            Err(error) => problem::response(&error, &Method::POST),
        }
    })
}

impl Cluster {
    async fn status(&self) -> Result<ClusterStatus, Error> {
        match self.service.call(Request::Status).await? {
            api::Response::Status(status) => Ok(status),
            _ => Err(mismatched()),
        }
    }

    async fn change(&self, parse: ParseChange, uri: &Uri, body: &[u8]) -> Result<Plan, Error> {
        if !body.is_empty() {
            return Err(bad_request("a change takes its parameters in the query, and no body"));
        }
        let mut query = Query::of(uri)?;
        let (change, dry_run, wait) = (parse(&mut query)?, query.flag("dry_run")?, query.flag("wait")?);
        query.finish()?;
        let api::Response::Plan(plan) =
            self.service.call(Request::Change { change: change.clone(), dry_run }).await?
        else {
            return Err(mismatched());
        };
        if wait && !dry_run {
            self.await_end(&change, plan.epoch).await.map_err(Error::maybe_applied)?;
        }
        Ok(plan)
    }

    /// The wait is part of the request that starts the change, because a node that leaves is gone
    /// before a second request could ask it how things went. It does answer the ones it has open.
    async fn await_end(&self, change: &Change, epoch: u64) -> Result<(), Error> {
        loop {
            let stopping = self.stopping.is_cancelled();
            let status = self.status().await?;
            let is_member = |name: &str| status.nodes.iter().any(|node| node.name == name);
            let done = match change {
                Change::Leave { name } if *name == status.node && !is_member(name) => return Ok(()),
                Change::Leave { name } | Change::Remove { name, .. } => !is_member(name),
                Change::Join { .. } => status.nodes.len() > 1,
                Change::Abort => true,
            };
            if status.settled && status.epoch >= epoch {
                return if done { Ok(()) } else { Err(Error::new(Code::Refused, "the change was aborted")) };
            }
            if stopping {
                return Err(Error::new(
                    Code::Unavailable,
                    "this node is stopping: ask another how the change goes on",
                ));
            }
            self.stopping.run_until_cancelled(tokio::time::sleep(Duration::from_millis(250))).await;
        }
    }
}

fn json(body: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json")], wire::to_json(body)).into_response()
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ReadError {
    fn into_response(self) -> Response {
        problem::response(&self.0, &Method::GET)
    }
}
