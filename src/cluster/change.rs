//! Operators' changes of membership, and when they are refused.

use std::sync::Arc;

use super::paxos::{Electorate, lacks_majority};
use super::watch::PING_WAIT;
use super::{Cluster, View};
use crate::config::ClusterConfig;
use crate::ring::NodeId;
use crate::transport::{Fence, PeerRequest};
use crate::{Code, Error};

/// Each of these returns the config with the change in it, which for a dry run is only a draft.
impl Cluster {
    pub async fn leave(
        self: &Arc<Self>,
        name: &str,
        dry_run: bool,
    ) -> Result<Arc<ClusterConfig>, Error> {
        let view = self.member()?;
        let node = view.find(name)?;
        if view.is_present(node) && !self.answers(&view, node).await {
            let advice = "start it first, or use `node remove` if it is gone for good";
            return Err(refused(format!(
                "{name} is down and cannot hand over its data; {advice}"
            )));
        }
        self.decide(Electorate::AllVoters, dry_run, |config| config.leave(node))
            .await
    }

    /// Also returns what may be lost.
    pub async fn remove(
        self: &Arc<Self>,
        name: &str,
        force: bool,
        dry_run: bool,
    ) -> Result<(Arc<ClusterConfig>, Vec<String>), Error> {
        let view = self.member()?;
        let node = view.find(name)?;
        if self.answers(&view, node).await {
            return Err(refused(format!(
                "{name} is alive; use `node leave`, which hands over its data first"
            )));
        }
        let mut warnings = Vec::from_iter(loss_without(&view, node));
        let no_majority = lacks_majority(&view, &view.voters());
        if !force {
            let obstacle = no_majority
                .map(|error| error.detail)
                .into_iter()
                .chain(warnings)
                .next();
            if let Some(obstacle) = obstacle {
                return Err(refused(format!(
                    "{obstacle}; bring a node back, or use --force"
                )));
            }
            let edit = |config: &mut ClusterConfig| {
                loss_without(config, node)
                    .map_or_else(|| config.remove(node), |loss| Err(refused(loss)))
            };
            return Ok((
                self.decide(Electorate::AllVoters, dry_run, edit).await?,
                Vec::new(),
            ));
        }
        let mut electorate = Electorate::AllVoters;
        if no_majority.is_some() {
            electorate = Electorate::Survivors;
            let down = view.names_of(
                view.voters()
                    .into_iter()
                    .filter(|&voter| !view.is_reachable(voter)),
            );
            warnings.push(format!(
                "this is decided without a majority: writes and changes that only {down} knew of may be lost"
            ));
        }
        Ok((
            self.decide(electorate, dry_run, |config| config.remove(node))
                .await?,
            warnings,
        ))
    }

    pub async fn abort(self: &Arc<Self>, dry_run: bool) -> Result<Arc<ClusterConfig>, Error> {
        self.decide(Electorate::AllVoters, dry_run, ClusterConfig::abort)
            .await
    }

    pub(super) async fn decide(
        self: &Arc<Self>,
        electorate: Electorate,
        dry_run: bool,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<Arc<ClusterConfig>, Error> {
        if dry_run {
            let view = self.member()?;
            let mut draft = ClusterConfig::clone(&view);
            edit(&mut draft)?;
            return Ok(Arc::new(draft));
        }
        Ok(self.propose_to(electorate, edit).await?.config.clone())
    }

    /// Asks now, since a link's opinion may be seconds old.
    pub(super) async fn answers(&self, view: &View, node: NodeId) -> bool {
        node == self.me
            || self
                .ask(view, node, Fence::default(), PeerRequest::Ping, PING_WAIT)
                .await
                .is_ok()
    }
}

impl View {
    /// The member that an operator means.
    pub fn find(&self, name: &str) -> Result<NodeId, Error> {
        self.node_named(name).ok_or_else(|| {
            let members = self.names_of(self.members.keys().copied());
            Error::new(
                Code::UnknownNode,
                format!("no member is named {name:?}; the members are {members}"),
            )
        })
    }
}

/// Says so if writing off `node` would take a whole write quorum from some partition.
pub(super) fn loss_without(config: &ClusterConfig, node: NodeId) -> Option<String> {
    let is_lost = |replica: NodeId| replica == node || !config.is_present(replica);
    let at_risk = config.shards().filter(|(_, replicas)| {
        let lost = replicas
            .current
            .iter()
            .filter(|&&replica| is_lost(replica))
            .count();
        replicas.current.contains(&node) && 2 * lost > replicas.current.len()
    });
    let count = at_risk.count();
    let name = config.name_of(node);
    (count > 0).then(|| {
        format!("without {name}, {count} partitions lose a majority of their copies, and may lose writes")
    })
}

pub(super) fn refused(detail: String) -> Error {
    Error::new(Code::Refused, detail)
}
