//! A member's part in a join: it checks the newcomer, and proposes it.

use std::sync::Arc;

use super::change::{loss_without, refused};
use super::paxos::Electorate;
use super::watch::PING_WAIT;
use super::{Cluster, Failure};
use crate::config::ClusterConfig;
use crate::quic::NetError;
use crate::ring::NodeId;
use crate::transport::{JoinRequest, PeerRequest, Target};
use crate::{Code, Error};

impl Cluster {
    /// An error with code `refused` or `unknown_node` is final. After any other the joiner asks again.
    pub async fn admit(
        self: &Arc<Self>,
        joiner: NodeId,
        join_request: JoinRequest,
    ) -> Result<Arc<ClusterConfig>, Error> {
        let JoinRequest {
            member,
            replace,
            dry_run,
        } = join_request;
        let view = self.member()?;
        if view.is_present(joiner) {
            return Ok(view.config.clone());
        }
        self.check_address(joiner, &member.address).await?;
        let namesake = view.node_named(&member.name);
        let replaced = match &replace {
            Some(name) => Some(view.find(name)?),
            None => namesake,
        };
        if let Some(old) = replaced
            && self.answers(&view, old).await
        {
            let name = view.name_of(old);
            return Err(refused(match replace {
                Some(_) => format!("{name} is alive, and only a dead member can be replaced"),
                None => format!("a live member is already named {name}; choose another --name"),
            }));
        }
        let edit = |config: &mut ClusterConfig| {
            if config.is_present(joiner) {
                return Ok(());
            }
            if config.members.contains_key(&joiner) {
                return Err(refused(
                    "this node was removed; empty its data directory to join again".into(),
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
            if let Some(loss) = replaced
                .filter(|&old| config.is_present(old))
                .and_then(|old| loss_without(config, old))
            {
                return Err(refused(format!(
                    "{loss}; to accept that, use `node remove --force` first"
                )));
            }
            config.admit(joiner, member.clone(), replaced)
        };
        self.decide(Electorate::AllVoters, dry_run, edit).await
    }

    /// A joiner that nobody can call back would hold up the change for ever.
    async fn check_address(&self, joiner: NodeId, address: &Arc<str>) -> Result<(), Error> {
        let target = Target {
            node: Some(joiner),
            address: address.clone(),
        };
        match self.ask_at(&target, PeerRequest::Ping, PING_WAIT).await {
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
}
