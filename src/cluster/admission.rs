//! A member's part in a join: it checks the joiner, and proposes it.

use std::sync::Arc;

use super::calls::{Failure, PING_WAIT, ask_at, responds};
use super::change::{Execution, Membership, loss_without, refused};
use super::dismissal::too_old_to_join;
use super::local::Cluster;
use super::proposer::Electorate;
use crate::config::{ClusterConfig, Member};
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{Hello, JoinRequest, PeerRequest, Target};
use crate::{Code, Error};

/// Returns a config that has the joiner in it. An error with code `refused` or `unknown_node` is
/// final. After any other the joiner asks again.
pub async fn admit(
    cluster: &Arc<Cluster>,
    from: &Hello,
    request: JoinRequest,
) -> Result<Arc<ClusterConfig>, Error> {
    let JoinRequest {
        member,
        replace,
        dry_run,
    } = request;
    let joiner = from.node;
    let view = cluster.member()?;
    if view.is_present(joiner) {
        return Ok(view.config.clone());
    }
    check_address(cluster, joiner, &member.address).await?;

    // A node that comes back empty under its old name replaces its former self.
    let replaced = match &replace {
        Some(name) => Some(view.find(name)?),
        None => view.node_named(&member.name),
    };
    if let Some(old) = replaced
        && responds(cluster, &view, old).await
    {
        let name = view.name_of(old);
        return Err(refused(match replace {
            Some(_) => format!("{name} is alive, and only a dead member can be replaced"),
            None => format!("a live member is already named {name}; choose another --name"),
        }));
    }

    let edit = |config: &mut ClusterConfig| {
        // The level may have risen since the joiner's connection was let in.
        if from.highest_level < config.level {
            return Err(too_old_to_join(config.level));
        }
        if !config.is_present(joiner) && may_have_aborted_a_join(&view, config) {
            let detail = "the cluster has changed since the node asked to join; try again";
            return Err(Error::new(Code::Unavailable, detail));
        }
        add_member(config, joiner, &member, replaced)
    };
    let membership = Membership::new(cluster, Execution::from_dry_run(dry_run));
    let config = membership.decide(Electorate::AllVoters, edit).await?;
    if !config.is_present(joiner) {
        let detail = "the join was aborted before it was answered";
        return Err(Error::new(Code::Unavailable, detail));
    }
    Ok(config)
}

/// Whether the edits between `before` and the parent of `draft` leave room for a join and its abort.
/// The joiner may have got in through another member, and exited. Its old request must not bring it back.
fn may_have_aborted_a_join(before: &ClusterConfig, draft: &ClusterConfig) -> bool {
    let edits = draft.epoch.saturating_sub(before.epoch + 1);
    let members = draft.members.keys();
    let newcomers = members.filter(|node| !before.members.contains_key(node));
    edits >= newcomers.count() as u64 + 2
}

fn add_member(
    config: &mut ClusterConfig,
    joiner: NodeId,
    member: &Member,
    replaced: Option<NodeId>,
) -> Result<(), Error> {
    if config.is_present(joiner) {
        return Ok(());
    }
    if config.members.contains_key(&joiner) {
        return Err(refused(
            "this node was removed; empty its data directory to join again",
        ));
    }
    let name_holder = config
        .node_named(&member.name)
        .filter(|&holder| config.is_present(holder));
    if name_holder.is_some() && name_holder != replaced {
        return Err(refused(format!(
            "another member is already named {}",
            member.name
        )));
    }
    if let Some(old) = replaced.and_then(|old| config.members.get(&old))
        && old.region() != member.region()
    {
        let (name, region) = (&old.name, old.region());
        return Err(refused(format!(
            "{name} is in the region {region}; to take its place, start with `--region {region}`"
        )));
    }
    if let Some(old) = replaced
        && config.is_present(old)
        && let Some(loss) = loss_without(config, old)
    {
        return Err(refused(format!(
            "{loss}; to accept that, use `node remove --force` first"
        )));
    }
    config.admit(joiner, member.clone(), replaced)
}

/// A joiner that nobody can call back would hold up the ring change for ever.
async fn check_address(cluster: &Cluster, joiner: NodeId, address: &Arc<str>) -> Result<(), Error> {
    let target = Target {
        node: Some(joiner),
        address: address.clone(),
    };
    match ask_at(cluster, &target, PeerRequest::Ping, PING_WAIT).await {
        Ok(_) | Err(Failure::Refused(_)) => Ok(()),
        Err(Failure::Net(NetError::HandshakeMismatch(reason))) => Err(refused(format!(
            "the advertised address does not lead to the joining node: {reason}"
        ))),
        Err(failure) => {
            let detail = format!(
                "the cluster cannot reach it at its advertised address {address}: {failure}"
            );
            Err(Error::new(Code::Unavailable, detail))
        }
    }
}
