//! The entry point of a block, on the node that its client has called.

use std::sync::Arc;

use bytes::Bytes;

use super::block::BlockResult;
use super::cache::decide_in_cache;
use super::compared_block::{self, Compared};
use super::forward::{garbled, proposes_here, send_to_proposer};
use super::propose::propose;
use super::request::ForwardedCas;
use crate::Error;
use crate::protocol::{CasOp, CasRequest, Decision, Piece, WallTime};
use crate::types::history::versions::ValueHistory;
use crate::types::key::Key;
use crate::types::limits::checked_payload;
use crate::version::Expiry;

/// Has a block decided. The only piece of the decision is what its program has returned.
pub async fn send_block(key: &Key<'_>, request: CasRequest) -> Result<Decision, Error> {
    let scope = key.scope();
    if scope.is_in_memory() {
        return Box::pin(decide_in_cache(key, request, None)).await;
    }
    let history = ValueHistory::new(key);
    let mut expiring = None;
    if scope.keeps_history() && request.is_write() {
        expiring = Box::pin(history.prepare_conditional_write(key.head())).await?;
    }
    let cas = ForwardedCas::new(scope.namespace().id, key.head().clone(), request);
    let decision = if scope.view().level.is_first() {
        if !proposes_here(key)
            && let CasOp::Block(block) = &cas.request.op
            && let Compared::Applied { decision, replies } =
                compared_block::apply(key, &Arc::new(cas.clone()), block).await?
        {
            return Ok(with_replies(decision, replies));
        }
        // Release 1 cannot read a block, but it can vote on the records that come of one.
        propose(scope.keyspace(), key.shard(), cas, scope.deadline()).await?
    } else {
        send_to_proposer(key, cas).await?
    };

    let result = BlockResult::decode(&decision).ok_or_else(|| garbled("it has no result"))?;
    if let Some(expired) = expiring.filter(|_| !result.had_value) {
        Box::pin(expired.delete_history_before(decision.revision)).await?;
    }
    if scope.updates_history() {
        write_history(key, &result, decision.revision)
            .await
            .map_err(Error::maybe_applied)?;
    }
    Ok(with_replies(decision, result.replies))
}

fn with_replies(decision: Decision, replies: Bytes) -> Decision {
    let piece = Piece {
        bytes: replies,
        score: None,
    };
    Decision {
        pieces: vec![piece],
        ..decision
    }
}

/// A block is one write, so only the value that it leaves enters the history.
async fn write_history(key: &Key<'_>, result: &BlockResult, revision: u64) -> Result<(), Error> {
    let history = ValueHistory::new(key);
    let mut edits = Vec::new();
    if result.has_deleted {
        edits = history
            .edits_for_write(None, None, Expiry::default())
            .await?;
    }
    if let Some(entry) = &result.written {
        let mut payload = checked_payload(entry.value.clone())?;
        payload.attributes.time = Some(WallTime(revision));
        let expiry = Expiry::until(entry.expires.map(Into::into));
        edits.extend(
            history
                .edits_for_write(None, Some(&mut payload), expiry)
                .await?,
        );
    }
    if !edits.is_empty() {
        key.write(edits, None, &[]).await?;
    }
    Ok(())
}
