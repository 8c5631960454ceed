//! Changing the cluster secret while the cluster serves.
//!
//! Every member that is up takes each [`RotationStep`] before any takes the next. So any two of them can always
//! connect, and a rotation that breaks off leaves a working cluster, in which it can be run again.

use std::time::Duration;

use futures_util::future::join_all;

use super::calls::responds;
use super::change::refused;
use super::local::Cluster;
use super::upgrade::require_level_2;
use super::view::View;
use crate::protocol::{Quorum, Rotated, Rotation};
use crate::ring::NodeId;
use crate::transport::{Fence, PeerRequest, RotationStep};
use crate::{Code, Error};

const STEP_WAIT: Duration = Duration::from_secs(20);

pub async fn rotate_secret(cluster: &Cluster, rotation: Rotation) -> Result<Rotated, Error> {
    let view = cluster.member()?;
    require_level_2(cluster, &view, "to rotate the secret").await?;
    let (up, down) = find_members(cluster, &view).await?;

    // One by one, so that of two rotations at once the second is refused by the first member.
    for step in [RotationStep::Check, RotationStep::Trust] {
        for &node in &up {
            ask(cluster, &view, node, step, &rotation).await?;
        }
    }
    for step in [RotationStep::Switch, RotationStep::Finish] {
        if cluster.member()?.present().any(|it| !view.is_present(it)) {
            let detail = "a node has joined meanwhile; run this again with the same secret";
            return Err(Error::new(Code::Unavailable, detail));
        }
        let steps = up
            .iter()
            .map(|&it| ask(cluster, &view, it, step, &rotation));
        join_all(steps).await.into_iter().try_for_each(|it| it)?;
    }
    let missed = down.into_iter().map(|it| view.name_of(it)).collect();
    Ok(Rotated { missed })
}

pub async fn take_rotation_step(
    cluster: &Cluster,
    step: RotationStep,
    rotation: Rotation,
) -> Result<(), Error> {
    let keeper = cluster.secret_keeper();
    let keeper = keeper.ok_or_else(|| Error::new(Code::Unavailable, "the node is starting"))?;
    keeper.take_step(step, rotation).await
}

/// The members that are up, and the others. Those are cut off by a rotation, so they must be a minority.
async fn find_members(cluster: &Cluster, view: &View) -> Result<(Vec<NodeId>, Vec<NodeId>), Error> {
    let answers = join_all(view.present().map(|it| responds(cluster, view, it))).await;
    let (mut up, mut down) = (Vec::new(), Vec::new());
    for (node, is_up) in view.present().zip(answers) {
        if is_up { &mut up } else { &mut down }.push(node);
    }
    if up.len() < Quorum::Majority.of(up.len() + down.len()) {
        let down = view.names_of(down);
        return Err(refused(format!(
            "a rotation needs a majority of the members, and these are down: {down}"
        )));
    }
    Ok((up, down))
}

async fn ask(
    cluster: &Cluster,
    view: &View,
    node: NodeId,
    step: RotationStep,
    rotation: &Rotation,
) -> Result<(), Error> {
    let outcome = if node == view.me {
        let taken = take_rotation_step(cluster, step, rotation.clone()).await;
        taken.map_err(|error| error.detail)
    } else {
        let request = PeerRequest::Rotate(step, Box::new(rotation.clone()));
        let answer = cluster
            .ask(view, node, Fence::default(), request, STEP_WAIT)
            .await;
        answer.map(drop).map_err(|failure| failure.to_string())
    };
    outcome.map_err(|cause| {
        let name = view.name_of(node);
        let advice = "the cluster goes on serving; mend that, and run this again";
        Error::new(
            Code::Unavailable,
            format!("the rotation stopped at {name}: {cause}; {advice}"),
        )
    })
}
