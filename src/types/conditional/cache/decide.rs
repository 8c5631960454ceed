//! Queues a request on a cached item, with the quorums that it needs.

use super::item::is_blind;
use crate::cluster::require_level_2;
use crate::coordinator::CacheQuorums;
use crate::protocol::{CasRequest, Quorum, Ttl};
use crate::transport::Consistency;
use crate::types::conditional::propose::wait_in_queue;
use crate::types::conditional::queue::CasOutcome;
use crate::types::conditional::request::ForwardedCas;
use crate::types::key::Key;

pub(in crate::types) async fn decide_in_cache(
    key: &Key<'_>,
    request: CasRequest,
    ttl: Option<Ttl>,
) -> CasOutcome {
    let scope = key.scope();
    if scope.is_at_first_level() {
        let feature = "a conditional write in a memory namespace";
        require_level_2(scope.coordinator().cluster(), scope.view(), feature).await?;
    }
    let n = usize::from(scope.namespace().n);
    let at_least_majority = |given: Consistency| {
        let overall = given.quorum.overall();
        overall
            .filter(|it| it.of(n) > Quorum::Majority.of(n))
            .unwrap_or(Quorum::Majority)
    };
    let mut quorums = CacheQuorums {
        read: at_least_majority(scope.read_consistency()),
        write: at_least_majority(scope.write_consistency()),
    };
    if is_blind(&request) {
        quorums.read = Quorum::Majority;
    } else if !request.is_write() {
        quorums.write = Quorum::Majority;
    }
    // Otherwise it would fail the requests that share its round.
    for quorum in [quorums.read, quorums.write] {
        let needed = Consistency::new(quorum.into(), false);
        scope
            .coordinator()
            .check_reach(scope.view(), key.shard(), needed)?;
    }

    let cas = ForwardedCas {
        ttl,
        ..ForwardedCas::new(scope.namespace().id, key.head().clone(), request)
    };
    wait_in_queue(
        scope.keyspace(),
        key.shard(),
        cas,
        scope.deadline(),
        Some(quorums),
    )
    .await
}
