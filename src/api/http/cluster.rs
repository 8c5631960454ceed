//! The handlers about the cluster: status, probes and changes of membership.

use std::time::Duration;

use axum::response::{IntoResponse, Response};

use super::call::Call;
use crate::protocol::{
    Change, Check, ClusterStatus, KeyOp, Location, NamespaceSettings, Plan, RegionCounts, Request,
};
use crate::{Code, Error};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn health(_: Call<'_>) -> Result<Response, Error> {
    Ok("ok\n".into_response())
}

pub(super) async fn ready(call: Call<'_>) -> Result<Response, Error> {
    call.access
        .service()
        .ready()
        .map_err(|waiting| Error::new(Code::Unavailable, waiting))?;
    Ok("ready\n".into_response())
}

pub(super) async fn locate(mut call: Call<'_>) -> Result<Response, Error> {
    let location: Location = call.execute_on_key(KeyOp::Locate).await?;
    call.json(&location)
}

pub(super) async fn status(call: Call<'_>) -> Result<Response, Error> {
    call.json(&call.execute::<ClusterStatus>(Request::Status).await?)
}

pub(super) async fn check(call: Call<'_>) -> Result<Response, Error> {
    let name = call.query.required("name")?;
    let check: Check = call.execute(Request::Check { name }).await?;
    call.json(&check)
}

pub(super) async fn join(call: Call<'_>) -> Result<Response, Error> {
    let seed = call.query.required("seed")?;
    change(&call, Change::Join { seed }).await
}

pub(super) async fn leave(call: Call<'_>) -> Result<Response, Error> {
    let name = call.query.required("name")?;
    change(&call, Change::Leave { name }).await
}

pub(super) async fn remove(call: Call<'_>) -> Result<Response, Error> {
    let name = call.query.required("name")?;
    let force = call.query.flag("force")?;
    change(&call, Change::Remove { name, force }).await
}

pub(super) async fn replicas(call: Call<'_>) -> Result<Response, Error> {
    let namespace = call.query.required("namespace")?;
    let n = call.query.get("n", Code::BadRequest, str::parse)?;
    let regions = call.query.get("regions", Code::BadRequest, str::parse)?;
    if n.is_none() && regions.is_none() {
        return Err(Error::new(Code::BadRequest, "give `n` or `regions`"));
    }
    change(
        &call,
        Change::Replicas {
            namespace,
            n,
            regions,
        },
    )
    .await
}

pub(super) async fn abort(call: Call<'_>) -> Result<Response, Error> {
    change(&call, Change::Abort).await
}

pub(super) async fn recover(call: Call<'_>) -> Result<Response, Error> {
    change(&call, Change::Recover).await
}

async fn change(call: &Call<'_>, change: Change) -> Result<Response, Error> {
    let dry_run = call.query.flag("dry_run")?;
    let wait = call.query.flag("wait")?;
    let plan: Plan = call
        .execute(Request::Change {
            change: change.clone(),
            dry_run,
        })
        .await?;
    if wait && !dry_run {
        wait_until_settled(call, &change, plan.epoch)
            .await
            .map_err(Error::maybe_applied)?;
    }
    call.json(&plan)
}

/// Polls until the ring has settled at `epoch` or later. This is part of the request that starts
/// the change, because a node that leaves is gone before a second request could ask it for the
/// outcome. It does answer the requests that it has open.
async fn wait_until_settled(call: &Call<'_>, change: &Change, epoch: u64) -> Result<(), Error> {
    loop {
        let stopping = call.stopping.is_cancelled();
        // The caller was authorized when the change began, so this poll checks no rights.
        let response = call.access.service().call(Request::Status).await?;
        let status: ClusterStatus = response.try_into()?;
        let is_member = |name: &str| status.nodes.iter().any(|node| node.name == name);
        let took_effect = match change {
            Change::Leave { name } if *name == status.node && !is_member(name) => return Ok(()),
            Change::Leave { name } | Change::Remove { name, .. } => !is_member(name),
            Change::Join { .. } => status.nodes.len() > 1,
            Change::Replicas {
                namespace,
                n,
                regions,
            } => {
                let name = namespace.clone();
                let response = call.access.service().call(Request::Namespace { name });
                let settings: NamespaceSettings = response.await?.try_into()?;
                let has = |counts: &RegionCounts| {
                    let wanted = counts.0.iter().filter(|(_, count)| **count > 0);
                    wanted.eq(settings.regions.iter().flatten())
                };
                n.is_none_or(|n| settings.n == Some(n)) && regions.as_ref().is_none_or(has)
            }
            Change::Abort | Change::Recover => true,
        };
        // What was taken back can be read only once the replicas have exchanged it.
        let is_rebuilding =
            *change == Change::Recover && status.nodes.iter().any(|node| node.transfer.is_some());
        if status.settled && status.epoch >= epoch && !is_rebuilding {
            return if took_effect {
                Ok(())
            } else {
                Err(Error::new(Code::Refused, "the change was aborted"))
            };
        }
        if stopping {
            return Err(Error::new(
                Code::Unavailable,
                "this node is stopping: ask another how the change goes on",
            ));
        }
        let pause = tokio::time::sleep(POLL_INTERVAL);
        call.stopping.run_until_cancelled(pause).await;
    }
}
