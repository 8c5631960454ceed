//! The handlers about the cluster: status, probes and changes of membership.

use std::time::Duration;

use axum::response::{IntoResponse, Response};

use super::Call;
use crate::protocol::{Change, Check, ClusterStatus, KeyOp, Location, Plan, Request};
use crate::{Code, Error};

pub(super) async fn health(_: Call<'_>) -> Result<Response, Error> {
    Ok("ok\n".into_response())
}

pub(super) async fn ready(call: Call<'_>) -> Result<Response, Error> {
    call.api
        .access
        .service
        .ready()
        .map_err(|waiting| Error::new(Code::Unavailable, waiting))?;
    Ok("ready\n".into_response())
}

pub(super) async fn locate(mut call: Call<'_>) -> Result<Response, Error> {
    let location: Location = call.on_key(KeyOp::Locate).await?;
    call.json(&location)
}

pub(super) async fn status(call: Call<'_>) -> Result<Response, Error> {
    call.json(&call.ask::<ClusterStatus>(Request::Status).await?)
}

pub(super) async fn check(call: Call<'_>) -> Result<Response, Error> {
    call.json(
        &call
            .ask::<Check>(Request::Check {
                name: call.query.required("name")?,
            })
            .await?,
    )
}

pub(super) async fn join(call: Call<'_>) -> Result<Response, Error> {
    change(
        &call,
        Change::Join {
            seed: call.query.required("seed")?,
        },
    )
    .await
}

pub(super) async fn leave(call: Call<'_>) -> Result<Response, Error> {
    change(
        &call,
        Change::Leave {
            name: call.query.required("name")?,
        },
    )
    .await
}

pub(super) async fn remove(call: Call<'_>) -> Result<Response, Error> {
    change(
        &call,
        Change::Remove {
            name: call.query.required("name")?,
            force: call.query.flag("force")?,
        },
    )
    .await
}

pub(super) async fn abort(call: Call<'_>) -> Result<Response, Error> {
    change(&call, Change::Abort).await
}

async fn change(call: &Call<'_>, change: Change) -> Result<Response, Error> {
    let (dry_run, wait) = (call.query.flag("dry_run")?, call.query.flag("wait")?);
    let plan: Plan = call
        .ask(Request::Change {
            change: change.clone(),
            dry_run,
        })
        .await?;
    if wait && !dry_run {
        await_end(call, &change, plan.epoch)
            .await
            .map_err(Error::maybe_applied)?;
    }
    call.json(&plan)
}

/// The wait is part of the request that starts the change, because a node that leaves is gone
/// before a second request could ask it how things went. It does answer the ones it has open.
async fn await_end(call: &Call<'_>, change: &Change, epoch: u64) -> Result<(), Error> {
    loop {
        let stopping = call.api.stopping.is_cancelled();
        let status: ClusterStatus = call
            .api
            .access
            .service
            .call(Request::Status)
            .await?
            .try_into()?;
        let is_member = |name: &str| status.nodes.iter().any(|node| node.name == name);
        let done = match change {
            Change::Leave { name } if *name == status.node && !is_member(name) => return Ok(()),
            Change::Leave { name } | Change::Remove { name, .. } => !is_member(name),
            Change::Join { .. } => status.nodes.len() > 1,
            Change::Abort => true,
        };
        if status.settled && status.epoch >= epoch {
            return if done {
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
        call.api
            .stopping
            .run_until_cancelled(tokio::time::sleep(Duration::from_millis(250)))
            .await;
    }
}
