//! Transactions that read, decide and write, in a transactional namespace.
//!
//! The nodes keep nothing for a transaction that is under way. Each of its requests is a *dry run*, which
//! repeats the earlier writes to its key and gives the result that the request would have. The commit then
//! sends all the writes. Both go on condition that every key which was used is still as it first was.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::backend::Backend;
use super::handle::{Client, Destination};
use crate::protocol::{
    DEFAULT_TIMEOUT, Failure, Guard, KeyOp, KeyRequest, KeyState, Operation, Options, Request,
    Response, Transacted, Transaction,
};
use crate::{Applied, Code, Error};

const SHORTEST_BACKOFF: Duration = Duration::from_millis(1);
const LONGEST_BACKOFF: Duration = Duration::from_millis(128);
const RESEND_PAUSE: Duration = Duration::from_millis(50);
/// How often a commit whose outcome is unknown is sent again, at the least.
const MIN_RESENDS: usize = 2;

/// One run of the caller's function.
struct Attempt {
    client: Client,
    /// `None` once the function has returned.
    progress: Mutex<Option<Progress>>,
}

#[derive(Default)]
struct Progress {
    watched: BTreeMap<Bytes, KeyState>,
    writes: Vec<Operation>,
    has_conflict: bool,
}

impl Client {
    /// Runs `body` as one strictly serializable transaction. The namespace must be transactional.
    ///
    /// `body` gets a handle whose requests on keys, of any type, belong to the transaction. They see its own
    /// writes, which others see all at once when it has returned `Ok`. After `Err`, nothing has changed.
    /// If another client changes a key that it has used, it runs again, for as long as this handle's timeout
    /// allows. So it should have no other effects.
    ///
    /// It takes no scans or batches, and the ETags and revisions of its writes hold only within it.
    ///
    /// ```no_run
    /// # async fn example(client: ringkv::Client) -> Result<(), ringkv::Error> {
    /// let left = client
    ///     .transaction(|tx| async move {
    ///         let left = tx.add("stock:tea", -1, Some(0)).await?;
    ///         tx.put("order:7", "tea", None).await?;
    ///         Ok::<_, ringkv::Error>(left)
    ///     })
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn transaction<T, E, F>(&self, mut body: impl FnMut(Client) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let (_, options) = self.scope();
        if options.idempotency_key.is_some() {
            let detail = "a transaction that may run again makes its own idempotency keys";
            return Err(Error::new(Code::BadRequest, detail).into());
        }
        let began = Instant::now();
        let is_late = || began.elapsed() >= options.timeout.unwrap_or(DEFAULT_TIMEOUT);

        let mut backoff = SHORTEST_BACKOFF;
        loop {
            let attempt = Arc::new(Attempt {
                client: self.clone(),
                progress: Mutex::new(Some(Progress::default())),
            });
            let outcome = body(self.redirected(Destination::Backend(attempt.clone()))).await;
            let progress = attempt.progress.lock().await.take().unwrap_or_default();
            if !progress.has_conflict {
                let value = outcome?;
                if self.commit_writes(progress, is_late).await? {
                    return Ok(value);
                }
            }
            if is_late() {
                let detail = "other clients kept changing the transaction's keys";
                return Err(Error::new(Code::Unavailable, detail).into());
            }
            sleep(backoff.mul_f64(rand::random_range(0.0..1.0))).await;
            backoff = LONGEST_BACKOFF.min(2 * backoff);
        }
    }

    /// Returns false after a conflict. With no writes, the last dry run has shown that all reads fit together.
    async fn commit_writes(
        &self,
        progress: Progress,
        is_late: impl Fn() -> bool,
    ) -> Result<bool, Error> {
        if progress.writes.is_empty() {
            return Ok(true);
        }
        let mut transaction = self.guarded_by(&progress);
        transaction.ops = progress.writes;
        transaction.options.idempotency_key = Some(new_idempotency_key());

        let mut resends = 0;
        let transacted: Transacted = loop {
            let request = Request::Transaction(Box::new(transaction.clone()));
            match self.ask(request).await {
                Ok(transacted) => break transacted,
                Err(error) if error.applied == Applied::No && resends == 0 => return Err(error),
                Err(error) if resends >= MIN_RESENDS && is_late() => {
                    return Err(error.maybe_applied());
                }
                Err(_) => resends += 1,
            }
            sleep(RESEND_PAUSE).await;
        };
        match transacted.failure {
            None => Ok(true),
            Some(Failure::Guard(_)) => Ok(false),
            Some(Failure::Operation(_, error)) => Err(error),
        }
    }

    fn guarded_by(&self, progress: &Progress) -> Transaction {
        let (namespace, options) = self.scope();
        let guard = |(key, since): (&Bytes, &KeyState)| Guard::Unchanged {
            key: key.clone(),
            since: *since,
        };
        Transaction {
            namespace,
            guards: progress.watched.iter().map(guard).collect(),
            // Each operation has the `ttl` of the handle that it came from.
            options: Options {
                ttl: None,
                ..options
            },
            ..Transaction::default()
        }
    }
}

impl Attempt {
    async fn dry_run(&self, request: KeyRequest) -> Result<Response, Error> {
        let mut progress = self.progress.lock().await;
        let ended = || Error::new(Code::BadRequest, "the transaction has ended");
        let progress = progress.as_mut().ok_or_else(ended)?;
        let mut transaction = self.client.guarded_by(progress);
        if request.namespace != transaction.namespace {
            return Err(Error::new(
                Code::BadRequest,
                "a transaction stays in its namespace",
            ));
        }

        let KeyRequest { key, field, op, .. } = request;
        let operation = Operation {
            key: key.clone(),
            field,
            op,
            ttl: request.options.ttl,
        };
        let earlier = progress.writes.iter().filter(|it| it.key == key).cloned();
        transaction.ops = vec![Operation::new(key.clone(), KeyOp::Watch)];
        transaction.ops.extend(earlier.chain([operation.clone()]));
        transaction.dry_run = true;

        let request = Request::Transaction(Box::new(transaction));
        let transacted: Transacted = self.client.ask(request).await?;
        let mut results = transacted.results.into_iter();
        // Even an operation that fails has told the caller something of its key.
        if let Some(state) = results.next() {
            let state = state.into_result()?.try_into()?;
            progress.watched.entry(key).or_insert(state);
        }
        match (transacted.failure, results.next_back()) {
            (Some(Failure::Operation(_, error)), _) => Err(error),
            (None, Some(result)) => {
                if operation.op.is_write() {
                    progress.writes.push(without_conditions(operation));
                }
                result.into_result()
            }
            _ => {
                progress.has_conflict = true;
                let detail = "another client has changed a key, so the transaction runs again";
                Err(Error::new(Code::Unavailable, detail))
            }
        }
    }
}

impl Backend for Attempt {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            match request {
                Request::Key(request) => self.dry_run(request).await,
                _ => {
                    let detail = "a transaction takes only requests on single keys";
                    Err(Error::new(Code::Unsupported, detail))
                }
            }
        })
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "the simulator runs no Rust client"
)]
pub fn new_idempotency_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// They have held in the dry run, and the guards keep them true. They may name ETags that only it had.
fn without_conditions(mut operation: Operation) -> Operation {
    match &mut operation.op {
        KeyOp::Put { context, .. } | KeyOp::Delete { context } => *context = None,
        KeyOp::Change { elements, .. } => elements.iter_mut().for_each(|it| it.context = None),
        KeyOp::Conditional(request) => request.conditions.clear(),
        _ => {}
    }
    operation
}
