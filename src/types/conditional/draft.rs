//! Answers the requests of one block from a private copy of its batch.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::{BatchState, CasBatch};
use super::draft_requests::{self, KeyDraft, is_about_the_request, out_of_time};
use super::level::check_level;
use super::request::{ForwardedCas, adds_data};
use super::surroundings::Surroundings;
use crate::protocol::{
    CasOp, CasRequest, Decision, KeyRequest, MAX_VALUE, Response, Summary, Ttl, WallTime,
    not_for_large_values,
};
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::types::limits::check_size;
use crate::types::scope::Scope;
use crate::types::view::{Draft, KeyView};
use crate::{Code, Error};

pub(super) struct BatchDraft {
    keyspace: Arc<Keyspace>,
    surroundings: Surroundings,
    /// The request that carries the block.
    cas: Arc<ForwardedCas>,
    /// The one revision that all of the block's writes share.
    revision: u64,
    now: WallTime,
    deadline: Instant,
    /// A request takes it out while it runs, so it is lost if that request is dropped half way.
    /// Tokio's lock would not do: it can make a caller wait although it is free.
    work: futures_util::lock::Mutex<Option<Work>>,
    savepoint: Mutex<Option<Work>>,
    failure: Mutex<Option<Error>>,
}

/// What the block has done so far.
#[derive(Clone)]
pub(super) struct Work {
    pub batch: BatchState,
    pub writes: Writes,
    /// Whether it has stored a plain value, which the history must record.
    pub has_put: bool,
    /// Whether a write has stored anything new.
    pub has_added: bool,
    /// Whether it has deleted the key, which ends the history.
    pub has_deleted: bool,
}

/// The writes whose conditions have held.
#[derive(Clone)]
pub(super) enum Writes {
    None,
    One(CasRequest, Option<Ttl>),
    Several,
}

impl BatchDraft {
    pub fn new(batch: &CasBatch, cas: Arc<ForwardedCas>, revision: u64, deadline: Instant) -> Self {
        let scope = batch.key().scope();
        let work = Work {
            batch: batch.clone().into_state(),
            writes: Writes::None,
            has_put: false,
            has_added: false,
            has_deleted: false,
        };
        Self {
            keyspace: scope.keyspace().clone(),
            surroundings: batch.surroundings().clone(),
            cas,
            revision,
            now: scope.now(),
            deadline,
            work: Some(work).into(),
            savepoint: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    pub async fn finish(&self) -> Result<Work, Error> {
        self.check()?;
        self.work.lock().await.take().ok_or_else(cut_short)
    }
}

impl KeyDraft for BatchDraft {
    async fn apply(&self, request: CasRequest, ttl: Option<Ttl>) -> Result<Decision, Error> {
        check_size("value", request.weight(), MAX_VALUE)?;
        let scope = self.scope()?;
        check_level(&scope, &request).await?;
        let key = Key::new(&scope, &self.cas.address.key())?;
        let cas = self.cas.with_request(request, ttl);

        let mut place = self.work.lock().await;
        let mut work = place.take().ok_or_else(cut_short)?;
        let mut batch = CasBatch::resume(&key, &self.surroundings, work.batch);
        let outcome = batch.apply(&cas, self.revision).await;
        work.batch = batch.into_state();

        if cas.request.is_write() && outcome.as_ref().is_ok_and(|decision| decision.met) {
            match cas.request.op {
                CasOp::Put(_) | CasOp::Add { .. } | CasOp::Append(_) => work.has_put = true,
                CasOp::Delete(_) => work.has_deleted = true,
                _ => {}
            }
            work.has_added |= adds_data(&cas.request);
            work.writes = match work.writes {
                Writes::None => Writes::One(cas.request, ttl),
                Writes::One(..) | Writes::Several => Writes::Several,
            };
        }
        *place = Some(work);
        match outcome {
            Ok(decision) if decision.entries.iter().any(|it| it.value.is_large()) => {
                Err(not_for_large_values())
            }
            outcome => outcome,
        }
    }

    async fn describe(&self) -> Result<Summary, Error> {
        self.summary_of(&mut *self.work.lock().await)
    }
}

impl BatchDraft {
    fn summary_of(&self, place: &mut Option<Work>) -> Result<Summary, Error> {
        let scope = self.scope()?;
        let key = Key::new(&scope, &self.cas.address.key())?;
        let mut work = place.take().ok_or_else(cut_short)?;
        let batch = CasBatch::resume(&key, &self.surroundings, work.batch);
        let summary = batch.summary();
        work.batch = batch.into_state();
        *place = Some(work);
        Ok(summary)
    }

    fn scope(&self) -> Result<Scope<'_>, Error> {
        let scope = Scope::internal(&self.keyspace, self.cas.namespace, self.deadline)?;
        Ok(scope.at(self.now))
    }
}

impl KeyView for BatchDraft {
    fn answer(&self, request: KeyRequest) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            draft_requests::answer(self, &self.cas, request)
                .await
                .inspect_err(|error| {
                    if !is_about_the_request(error) {
                        self.failure.lock().get_or_insert(error.clone());
                    }
                })
        })
    }

    fn fixed_time(&self) -> Option<WallTime> {
        Some(self.now)
    }
}

impl Draft for BatchDraft {
    fn summary(&self) -> Result<Summary, Error> {
        self.summary_of(&mut *self.work.try_lock().ok_or_else(cut_short)?)
    }

    fn check(&self) -> Result<(), Error> {
        if let Some(failure) = &*self.failure.lock() {
            return Err(failure.clone());
        }
        if self.keyspace.env().now() > self.deadline {
            return Err(out_of_time());
        }
        Ok(())
    }

    fn set_savepoint(&self) {
        *self.savepoint.lock() = self.work.try_lock().and_then(|work| work.clone());
    }

    fn roll_back(&self) {
        match self.work.try_lock() {
            Some(mut work) => *work = self.savepoint.lock().take(),
            None => *self.failure.lock() = Some(cut_short()),
        }
    }
}

fn cut_short() -> Error {
    Error::new(Code::Internal, "a block's request was cut short")
}
