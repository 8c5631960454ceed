//! Runs a block at its proposer, as one request of a batch.
//!
//! The block's commands see the record as the requests before it have left it, and no other request
//! comes between them. So a block never retries, however hot its key is.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::batch::CasBatch;
use super::draft::{BatchDraft, Writes};
use super::queue::{Caller, CasOutcome};
use super::request::{ForwardedCas, no_room};
use crate::coordinator::PreparedBallot;
use crate::protocol::{Block, CasOp, CasRequest, Decision, Entry, Piece, Type};
use crate::types::limits::check_size;
use crate::version::Kind;
use crate::{Code, Error};

/// The most bytes of tree nodes that a batch may have changed after a block.
const MAX_CHANGED_BYTES: usize = 64 << 20;
/// Once the blocks of one batch have this many bytes of replies, the later ones are refused.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// What a block's [`Decision`] carries to the coordinator, as its only piece.
#[derive(Serialize, Deserialize)]
pub(super) struct BlockResult {
    /// As the interpreter has encoded them.
    pub replies: Bytes,
    /// Whether the key was deleted at some point.
    pub has_deleted: bool,
    /// The value that the block has left, if it wrote one and the namespace keeps history.
    pub written: Option<Entry>,
    /// Whether the key had a plain value when the block began.
    pub had_value: bool,
}

/// What a block has done.
pub(super) struct Run {
    pub replies: Bytes,
    pub writes: Writes,
    has_put: bool,
    has_added: bool,
    has_deleted: bool,
}

/// Decides a block as one request of the batch. `earlier` are the batch's outcomes so far.
pub(super) async fn apply(
    batch: &mut CasBatch<'_>,
    caller: &Caller,
    block: &Block,
    revision: u64,
    earlier: &[CasOutcome],
    prepared: &PreparedBallot,
) -> CasOutcome {
    let cas = &caller.cas;
    if !cas.address.is(Kind::Head) {
        return Err(Error::new(Code::BadRequest, "a block takes no field"));
    }
    check_room(earlier)?;

    let mut changed = batch.clone();
    let run = run(&mut changed, cas, block, caller.deadline, revision).await?;
    // The whole block is refused, or one that pops an item and pushes it again would lose it.
    if run.has_added && !prepared.has_room {
        return Err(no_room(batch.key().scope().env()));
    }
    let mut written = None;
    if run.has_put && batch.key().scope().updates_history() {
        written = value_of(&mut changed, cas, revision).await?;
    }
    let result = BlockResult {
        replies: run.replies,
        has_deleted: run.has_deleted,
        written,
        had_value: batch.summary().holds == Some(Type::Value),
    };
    let decision = Decision {
        pieces: vec![result.encode()?],
        ..inspect(&mut changed, cas, revision).await?
    };
    *batch = changed;
    Ok(decision)
}

/// Applies all of a block to the batch, or nothing.
pub(super) async fn run(
    batch: &mut CasBatch<'_>,
    cas: &Arc<ForwardedCas>,
    block: &Block,
    deadline: Instant,
    revision: u64,
) -> Result<Run, Error> {
    let key = batch.key();
    // Half of the time is left for the rest of the batch, and for Paxos.
    let began = key.scope().env().now();
    let deadline = began + deadline.saturating_duration_since(began) / 2;
    let draft = Arc::new(BatchDraft::new(batch, cas.clone(), revision, deadline));

    let interpreter = key.scope().keyspace().interpreter();
    let replies = interpreter.run(&block.program, draft.clone()).await?;
    let work = draft.finish().await?;
    check_size("change", work.batch.changed_bytes(), MAX_CHANGED_BYTES)?;

    *batch = CasBatch::resume(key, batch.surroundings(), work.batch);
    Ok(Run {
        replies,
        writes: work.writes,
        has_put: work.has_put,
        has_added: work.has_added,
        has_deleted: work.has_deleted,
    })
}

/// The key's revision and ETag, and whether it exists.
pub(super) async fn inspect(
    batch: &mut CasBatch<'_>,
    cas: &ForwardedCas,
    revision: u64,
) -> CasOutcome {
    let read = cas.with_request(CasRequest::lenient(CasOp::Read), None);
    batch.apply(&read, revision).await
}

/// `None` unless the key has a plain value.
pub(super) async fn value_of(
    batch: &mut CasBatch<'_>,
    cas: &ForwardedCas,
    revision: u64,
) -> Result<Option<Entry>, Error> {
    if batch.summary().holds != Some(Type::Value) {
        return Ok(None);
    }
    let get = cas.with_request(CasRequest::get(), None);
    Ok(batch.apply(&get, revision).await?.entries.pop())
}

fn check_room(earlier: &[CasOutcome]) -> Result<(), Error> {
    let pieces = earlier.iter().flatten().flat_map(|done| &done.pieces);
    if pieces.map(|piece| piece.bytes.len()).sum::<usize>() > MAX_REPLY_BYTES {
        return Err(Error::new(
            Code::Overloaded,
            "too many large replies wait for this key",
        ));
    }
    Ok(())
}

impl BlockResult {
    fn encode(&self) -> Result<Piece, Error> {
        let bytes = rmp_serde::to_vec_named(self)
            .map_err(|cause| Error::new(Code::Internal, cause.to_string()))?;
        Ok(Piece {
            bytes: bytes.into(),
            score: None,
        })
    }

    pub fn decode(decision: &Decision) -> Option<Self> {
        rmp_serde::from_slice(&decision.pieces.first()?.bytes).ok()
    }
}
