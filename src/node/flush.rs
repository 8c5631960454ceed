//! Empties a namespace: asks its replicas what they hold, and has the members agree to hide that.

use tokio::time::timeout_at;

use super::admin::Admin;
use crate::protocol::{Quorum, QuorumSetting};
use crate::ring::QuorumRule;
use crate::types::Scope;
use crate::{Code, Error};

pub(super) async fn flush(scope: &Scope<'_>, admin: &Admin) -> Result<(), Error> {
    if scope.view().level.is_first() {
        let detail = "a namespace can be flushed in one step only at level 2";
        return Err(Error::new(Code::Unsupported, detail));
    }
    let coordinator = scope.coordinator();
    let namespace = scope.namespace();
    // R replicas show what a read would, W hide it from every read, and a majority keep any write from
    // missing the flush.
    let n = usize::from(namespace.n);
    let settings = [namespace.r, namespace.w].map(|it| QuorumSetting::split(Some(it)).0);
    let overall = settings.into_iter().flatten().chain([Quorum::Majority]);
    let largest = overall
        .max_by_key(|it| it.of(n))
        .unwrap_or(Quorum::Majority);
    let quorum = match largest {
        _ if !settings.contains(&None) => largest.into(),
        // Each region may have its own writes, and its own readers.
        Quorum::Majority => QuorumRule::Each,
        _ => QuorumRule::All,
    };

    let view = scope.view().clone();
    let request = coordinator
        .namespace_frontier(view, namespace, quorum, scope.deadline())
        .await?;
    let decided = admin.change_config(|config| {
        // A forced config may have lowered the level meanwhile.
        if !config.level.is_first() {
            config.flush(&request);
            return Ok(());
        }
        Err(Error::new(Code::Unavailable, "the cluster is at level 1"))
    });
    let late = |_| {
        let detail = "the members did not agree on the flush in time";
        Error::new(Code::DeadlinePassed, detail).maybe_applied()
    };
    timeout_at(scope.deadline(), decided)
        .await
        .map_err(late)??;

    // The members that decided it need not be the replicas of every shard.
    let view = coordinator.member().map_err(Error::maybe_applied)?;
    let spread = coordinator
        .namespace_frontier(view, namespace, quorum, scope.deadline())
        .await;
    spread.map(drop).map_err(Error::maybe_applied)
}
