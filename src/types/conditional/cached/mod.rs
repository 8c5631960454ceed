//! Writes in a memory namespace. They queue as conditional writes do, and each batch is one
//! [round](crate::coordinator::InMemory::promise).
//!
//! Every node proposes its own. A round needs no disk, so rivals are soon out of each other's way, and no request
//! is lost with a proposer that its client has not called.
//!
//! | File | Job |
//! |---|---|
//! | `rounds` | Takes a queue through rounds, and applies each request once |
//! | `item` | What a request does to an item |
//! | `block` | Runs a block on a copy of one |

mod block;
mod item;
mod rounds;

pub(in crate::types) use item::check_fits;
pub(super) use rounds::serve_queue;

use super::propose::wait_in_queue;
use super::queue::CasOutcome;
use super::request::ForwardedCas;
use crate::cluster::require_level_2;
use crate::coordinator::CacheQuorums;
use crate::protocol::{CasOp, CasRequest, Quorum, Ttl};
use crate::transport::Consistency;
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

/// Whether the request does the same whatever the key holds.
fn is_blind(request: &CasRequest) -> bool {
    matches!(request.op, CasOp::Put(_) | CasOp::Delete(_))
        && request.conditions.is_empty()
        && !request.return_previous
}
