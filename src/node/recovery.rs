//! `node recover`: the operator's way out of what restored disks can leave behind.
//!
//! That is a forked cluster config, or shards of which only quarantined records are left. Either
//! way out may undo something, so the cluster takes neither by itself, and `status` asks for it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::cluster::{Cluster, Execution, Membership, View, require_level_2};
use crate::config::{ClusterConfig, Shard};
use crate::repair::{Repair, Reports};
use crate::transport::{Fence, PeerRequest, Report};
use crate::{Code, Error};

const TAKE_BACK_WAIT: Duration = Duration::from_secs(3);

/// What a recovery does.
pub(super) struct Recovery {
    pub config: Arc<ClusterConfig>,
    /// What may return or be undone by it. With none, there is nothing to recover.
    pub warnings: Vec<String>,
}

/// Returns once the recovery has begun. The `repair` tasks of all members then carry it out.
pub(super) async fn recover(
    cluster: &Arc<Cluster>,
    repair: &Repair,
    execution: Execution,
) -> Result<Recovery, Error> {
    let view = cluster.member()?;
    // This comes first, and at any level: forked nodes neither answer a survey nor raise the level.
    if let Some(forked) = forked_names(&view) {
        let warning = format!(
            "the cluster config of {} replaces that of {forked}: members, namespaces and tokens that only the latter has are lost",
            view.name_of(view.me)
        );
        return Ok(Recovery {
            config: Membership::new(cluster, execution).overrule_fork()?,
            warnings: vec![warning],
        });
    }

    require_level_2(cluster, &view, "`node recover`").await?;

    let survey = repair.survey(&view).await;
    if !survey.silent.is_empty() {
        let detail = format!(
            "these members may hold newer records, and did not tell: {}; try again when they are up, or remove them",
            view.names_of(survey.silent)
        );
        return Err(Error::new(Code::Unavailable, detail));
    }
    if execution == Execution::Decide && !survey.stranded.is_empty() {
        take_back(cluster, repair, &view, &survey.stranded).await?;
    }
    Ok(Recovery {
        config: view.config.clone(),
        warnings: what_may_return(&view, &survey.stranded),
    })
}

/// The lines of `status` for what only the operator can mend. With any, the cluster is not settled.
pub(super) async fn needed_recovery(
    repair: &Repair,
    view: &View,
    reports: &Reports,
) -> Vec<String> {
    if let Some(forked) = forked_names(view) {
        return vec![format!(
            "the cluster is split, since {forked} got another config for this epoch from restored disks; run `ringkv node recover` on a node whose members and namespaces are the right ones"
        )];
    }
    // A shard in quarantine is counted as one of these.
    let may_have_quarantined = |report: &Report| report.rebuilding > 0 || report.strays > 0;
    if !reports.values().any(may_have_quarantined) {
        return Vec::new();
    }

    let survey = repair.survey(view).await;
    let mut lines = Vec::new();
    if !survey.stranded.is_empty() {
        lines.push(format!(
            "{} partitions cannot be read, since only quarantined records are left of them; `ringkv node recover` takes those back",
            survey.stranded.len()
        ));
    }
    if !survey.in_doubt.is_empty() {
        lines.push(format!(
            "{} partitions are in quarantine, and wait for these nodes to answer or be removed: {}",
            survey.in_doubt.len(),
            view.names_of(survey.silent)
        ));
    }
    lines
}

fn forked_names(view: &View) -> Option<String> {
    let forked = view.forked_peers();
    (!forked.is_empty()).then(|| view.names_of(forked))
}

/// Tells every member, since a former replica may have the only records.
async fn take_back(
    cluster: &Cluster,
    repair: &Repair,
    view: &View,
    shards: &[Shard],
) -> Result<(), Error> {
    repair.take_back(shards.to_vec());
    let tell = async |peer| {
        let request = PeerRequest::TakeBack(shards.to_vec());
        let answer = cluster.ask(view, peer, Fence::default(), request, TAKE_BACK_WAIT);
        answer.await.is_err().then_some(peer)
    };
    let missed = view.names_of(join_all(view.peers().map(tell)).await.into_iter().flatten());
    if missed.is_empty() {
        return Ok(());
    }
    let detail = format!("the recovery has begun, but not on {missed}; run it again");
    Err(Error::new(Code::Unavailable, detail).maybe_applied())
}

/// One line for each namespace that has stranded shards.
fn what_may_return(config: &ClusterConfig, stranded: &[Shard]) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, namespace) in &config.namespaces {
        let is_in_namespace = |shard: &&Shard| shard.namespace == namespace.id;
        let count = stranded.iter().filter(is_in_namespace).count();
        if count > 0 {
            lines.push(format!(
                "{count} of the {} partitions of namespace {name} go back to their quarantined records: keys that were deleted or overwritten since the snapshots may return",
                config.ring.partitions()
            ));
        }
    }
    lines
}
