//! Runs a block at level 1, where it cannot be sent to a proposer that may be of release 1.
//!
//! To propose it here would outbid that proposer, and on a hot key leave many writes of both in
//! doubt. So the block runs on a copy from an ordinary read, and what it has done goes to the
//! proposer as one plain CAS request, on condition that the key is still as it was read.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::apply::Conditional;
use super::batch::CasBatch;
use super::block;
use super::draft::Writes;
use super::request::ForwardedCas;
use super::surroundings::Surroundings;
use crate::protocol::{Block, CasOp, CasRequest, Condition, Decision, Ttl, Type};
use crate::transport::ReadMode;
use crate::types::key::Key;
use crate::{Code, Error};

/// The pause before another attempt, so that racing blocks fall out of step.
const PAUSE: Duration = Duration::from_millis(2);

pub(super) enum Compared {
    Applied {
        decision: Decision,
        replies: Bytes,
    },
    /// No one request has the block's effect: it changes a list or sorted set several times.
    Inexpressible,
}

/// Tries again for as long as other clients change the key in between.
pub(super) async fn apply(
    key: &Key<'_>,
    cas: &Arc<ForwardedCas>,
    block: &Block,
) -> Result<Compared, Error> {
    let scope = key.scope();
    // An attempt that the deadline cuts short has an unknown outcome, so none begins late.
    let last_start = scope.began() + (scope.deadline() - scope.began()) / 2;
    while scope.env().now() < last_start {
        if let Some(compared) = attempt(key, cas, block).await? {
            return Ok(compared);
        }
        scope.env().sleep_about(PAUSE).await;
    }
    Err(Error::new(
        Code::Unavailable,
        "other clients kept changing the key",
    ))
}

/// `None` if the key has changed since it was read.
async fn attempt(
    key: &Key<'_>,
    cas: &Arc<ForwardedCas>,
    block: &Block,
) -> Result<Option<Compared>, Error> {
    let scope = key.scope();
    let head = key.read_head(ReadMode::Values).await?;
    let surroundings = Surroundings::of_head(key, &head.record, head.disputed).await?;
    // The batch is never proposed, so any revision will do that is above the record's.
    let revision = head.record.ballot() + 1;
    let gc_epoch = scope.keyspace().replica().gc_epoch();
    let mut batch = CasBatch::new(key, &surroundings, head.record, gc_epoch);

    let before = block::inspect(&mut batch, cas, revision).await?;
    let run = match block::run(&mut batch, cas, block, scope.deadline(), revision).await {
        // A tree node has changed since the head was read.
        Err(error) if error.code == Code::Unavailable => return Ok(None),
        run => run?,
    };

    let after = batch.summary();
    let (mut request, ttl) = match (run.writes, after.holds) {
        (Writes::None, _) => (CasRequest::lenient(CasOp::Read), None),
        (_, None | Some(Type::Value)) => {
            let ttl = Ttl::ending_at(after.expires);
            let value = block::value_of(&mut batch, cas, revision).await?;
            let request = CasRequest::put_or_delete(value.map(|entry| entry.value));
            (request, Some(ttl))
        }
        (Writes::One(request, ttl), _) => (request, ttl),
        (Writes::Several, _) => return Ok(Some(Compared::Inexpressible)),
    };
    request.conditions = vec![match before.etag {
        Some(etag) => Condition::etag(etag),
        None => Condition::exists(before.existed),
    }];

    match Conditional::new(key).apply(request, ttl).await {
        Ok(decision) if decision.met => Ok(Some(Compared::Applied {
            decision,
            replies: run.replies,
        })),
        Err(error) if error.code != Code::WrongType => Err(error),
        _ => Ok(None),
    }
}
