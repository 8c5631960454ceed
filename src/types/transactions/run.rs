//! Runs one whole request against a draft.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::task::consume_budget;

use super::documents::DraftDocuments;
use super::draft::Draft;
use super::operations;
use crate::protocol::{
    BatchOp, Block, CasOp, CasRequest, Decision, Failure, Guard, KeyOp, KeyRequest, KeyState,
    Limits, Operation, Outcome, Request, Response, Transacted, Transaction, Ttl, WallTime,
};
use crate::types::count::count_keys;
use crate::types::hash_scan::scan_by_hash;
use crate::types::query::query_in;
use crate::types::scan::scan;
use crate::types::scope::Scope;
use crate::types::token_limits::{check_channel, within_limits};
use crate::types::view::NamespaceView;
use crate::version::{Address, GcEpoch, Record};
use crate::{Code, Error};

/// Once a transaction or batch has read this many bytes, its further reads are refused.
const MAX_READ_BYTES: usize = 32 << 20;
const STORED_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// After an error, or a transaction that has failed, the caller must drop what the draft has written.
pub(super) async fn run(draft: &Arc<Draft>, request: Request) -> Result<Response, Error> {
    match request {
        Request::Transaction(transaction) => {
            let transacted = Box::pin(run_transaction(draft, *transaction)).await?;
            Ok(Response::Transacted(transacted))
        }
        Request::Query(request) => {
            let scope = scope_for_listing(draft)?;
            Box::pin(query_in(&DraftDocuments { draft, scope }, &request)).await
        }
        request => answer(draft, request).await,
    }
}

/// The requests that a block can send too.
async fn answer(draft: &Draft, request: Request) -> Result<Response, Error> {
    match request {
        Request::Key(KeyRequest {
            key,
            field,
            op,
            options,
            ..
        }) => {
            let ttl = options.ttl;
            let operation = Operation {
                key,
                field,
                op,
                ttl,
            };
            operations::apply(draft, operation).await
        }
        Request::Batch { ops, options, .. } => {
            let outcomes = Box::pin(run_batch(draft, ops, options.ttl)).await?;
            Ok(Response::Batch(outcomes))
        }
        Request::Scan { selection, .. } => {
            let page = Box::pin(scan(&scope_for_listing(draft)?, &selection)).await?;
            Ok(Response::Page(page))
        }
        Request::ScanByHash { from, count, .. } => {
            let page = Box::pin(scan_by_hash(&scope_for_listing(draft)?, from, count)).await?;
            Ok(Response::Page(page))
        }
        Request::CountKeys { .. } => Box::pin(count(draft)).await.map(Response::Count),
        _ => {
            let detail = "a transaction reaches only the keys of its own namespace";
            Err(Error::new(Code::Unsupported, detail))
        }
    }
}

async fn run_transaction(
    draft: &Arc<Draft>,
    transaction: Transaction,
) -> Result<Transacted, Error> {
    let mut transacted = Transacted::default();
    for (index, guard) in transaction.guards.into_iter().enumerate() {
        if !holds(draft, guard).await? {
            transacted.failure = Some(Failure::Guard(index));
            return Ok(transacted);
        }
        take_breath(draft).await?;
    }

    let mut bytes_read = 0;
    for (index, mut operation) in transaction.ops.into_iter().enumerate() {
        operation.ttl = operation.ttl.or(transaction.options.ttl);
        let is_read = !operation.op.is_write();
        let result = match operations::apply(draft, operation).await {
            Ok(Response::Decision(decision)) => match decision.unmet() {
                Some(reason) => Err(Error::new(Code::ConditionFailed, reason)),
                None => Ok(Response::Decision(decision)),
            },
            result => result,
        };
        match result {
            Err(error) if error.code.is_failure() => return Err(error),
            Err(error) if !(is_read && error.code == Code::KeyNotFound) => {
                transacted.failure = Some(Failure::Operation(index, error));
                return Ok(transacted);
            }
            result => {
                bytes_read += result.as_ref().map_or(0, Response::data_bytes);
                check_read(bytes_read)?;
                transacted.results.push(result.into());
            }
        }
        take_breath(draft).await?;
    }

    if let Some(block) = transaction.block {
        transacted.replies = Some(run_block(draft, block).await?);
    }
    Ok(transacted)
}

/// A key of another type has no such field, and no such ETag.
async fn holds(draft: &Draft, guard: Guard) -> Result<bool, Error> {
    match guard {
        Guard::Unchanged { key, since } => {
            let now = operations::apply(draft, Operation::new(key, KeyOp::Watch)).await?;
            Ok(is_unchanged(since, now.try_into()?))
        }
        Guard::Holds {
            key,
            field,
            condition,
        } => {
            let read = CasRequest {
                conditions: vec![condition],
                ..CasRequest::lenient(CasOp::Read)
            };
            let operation = Operation {
                field,
                ..Operation::new(key, read.into())
            };
            match operations::apply(draft, operation).await {
                Err(error) if error.code == Code::WrongType => Ok(false),
                response => Ok(Decision::try_from(response?)?.met),
            }
        }
    }
}

/// A key that has no record may have had one meanwhile, if a tombstone can have gone since.
fn is_unchanged(since: KeyState, now: KeyState) -> bool {
    let may_have_forgotten =
        GcEpoch(since.gc_epoch) < GcEpoch(now.gc_epoch).horizon() || since.flush != now.flush;
    now.revision <= since.revision
        && now.exists == since.exists
        && now.expired_elements == since.expired_elements
        && !(now.revision == 0 && may_have_forgotten)
}

/// An operation can be refused alone, but a failure of the cluster is that of the whole batch.
async fn run_batch(
    draft: &Draft,
    ops: Vec<BatchOp>,
    batch_ttl: Option<Ttl>,
) -> Result<Vec<Outcome>, Error> {
    let mut outcomes = Vec::with_capacity(ops.len());
    let mut bytes_read = 0;
    for BatchOp { key, op, ttl } in ops {
        let result = match check_read(bytes_read) {
            Err(error) if !op.is_write() => Err(error),
            _ => {
                let operation = Operation {
                    ttl: ttl.or(batch_ttl),
                    ..Operation::new(key, op)
                };
                operations::apply(draft, operation).await
            }
        };
        match result {
            Err(error) if error.code.is_failure() => return Err(error),
            result => {
                bytes_read += result.as_ref().map_or(0, Response::data_bytes);
                outcomes.push(result.into());
            }
        }
        take_breath(draft).await?;
    }
    Ok(outcomes)
}

fn check_read(bytes_read: usize) -> Result<(), Error> {
    if bytes_read > MAX_READ_BYTES {
        return Err(Error::new(
            Code::TooLarge,
            "the request has read over 32 MiB",
        ));
    }
    Ok(())
}

/// A draft seldom waits, so a long transaction would keep the thread from all other tasks.
async fn take_breath(draft: &Draft) -> Result<(), Error> {
    consume_budget().await;
    draft.check_limits()
}

/// No record is chosen while a draft runs, so the replicas with the overlay show one moment.
fn scope_for_listing(draft: &Draft) -> Result<Scope<'_>, Error> {
    draft.rely_on_time(draft.now());
    let overlay = draft.overlay(&Address::head(b""));
    Ok(draft.scope()?.with_overlay(overlay))
}

/// A count by the replicas holds still only once all that is chosen is stored.
async fn count(draft: &Draft) -> Result<i64, Error> {
    let cache = draft.cache();
    while !cache.is_all_stored() {
        if let Some(stall) = cache.any_stall() {
            return Err(stall);
        }
        draft.check_limits()?;
        tokio::time::sleep(STORED_POLL_INTERVAL).await;
    }

    draft.rely_on_time(draft.now());
    let scope = draft.scope()?;
    let keys_in = |head: &Record| i64::from(!scope.header(head).types.is_empty());
    let mut count = count_keys(&scope).await? as i64;
    for (address, written) in draft.overlay(&Address::head(b"")) {
        count += keys_in(&written) - keys_in(&cache.load(&address, scope.deadline()).await?);
    }
    Ok(count)
}

async fn run_block(draft: &Arc<Draft>, block: Block) -> Result<Bytes, Error> {
    let view = Arc::new(BlockView {
        draft: draft.clone(),
        may_write: block.may_write,
        limits: block.limits,
        turn: Default::default(),
        failure: Mutex::default(),
    });
    let interpreter = draft.keyspace().interpreter();
    let replies = interpreter
        .run_transaction(&block.program, view.clone())
        .await?;
    view.check()?;
    Ok(replies)
}

struct BlockView {
    draft: Arc<Draft>,
    may_write: bool,
    limits: Option<Box<Limits>>,
    /// A command may have several requests under way, which must not change one key at once.
    turn: futures_util::lock::Mutex<()>,
    failure: Mutex<Option<Error>>,
}

impl NamespaceView for BlockView {
    fn answer(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            let _turn = self.turn.lock().await;
            self.check()?;
            if request.is_write() && !self.may_write {
                let detail = "the token has no write access to the namespace";
                return Err(Error::new(Code::Forbidden, detail));
            }
            consume_budget().await;
            let outcome = match &self.limits {
                Some(limits) => {
                    let answer = |request| answer(&self.draft, request).boxed();
                    Box::pin(within_limits(limits, request, &answer)).await
                }
                None => answer(&self.draft, request).await,
            };
            outcome.inspect_err(|error| {
                if error.code.is_failure() || matches!(error.code, Code::TooLarge | Code::Forbidden)
                {
                    self.failure.lock().get_or_insert(error.clone());
                }
            })
        })
    }

    fn check_channel(&self, name: &[u8]) -> Result<(), Error> {
        let allowed = self
            .limits
            .as_ref()
            .map_or(Ok(()), |it| check_channel(it, name));
        allowed.inspect_err(|error| _ = self.failure.lock().get_or_insert(error.clone()))
    }

    fn time(&self) -> WallTime {
        self.draft.now()
    }

    fn check(&self) -> Result<(), Error> {
        match &*self.failure.lock() {
            Some(failure) => Err(failure.clone()),
            None => self.draft.check_limits(),
        }
    }
}
