//! Runs a block on a private copy of an item.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::item::Item;
use crate::Error;
use crate::protocol::{
    Block, CasOp, CasRequest, Decision, KeyRequest, Piece, Response, Summary, Ttl, WallTime,
};
use crate::types::conditional::draft_requests::{
    self, KeyDraft, is_about_the_request, out_of_time,
};
use crate::types::conditional::queue::{Caller, CasOutcome};
use crate::types::conditional::request::ForwardedCas;
use crate::types::key::Key;
use crate::types::keyspace::Keyspace;
use crate::types::scope::Scope;
use crate::types::view::{Draft, KeyView};

struct ItemDraft {
    keyspace: Arc<Keyspace>,
    /// The request that carries the block.
    cas: Arc<ForwardedCas>,
    revision: u64,
    now: WallTime,
    deadline: Instant,
    item: Mutex<Item>,
    savepoint: Mutex<Item>,
    failure: Mutex<Option<Error>>,
}

/// Applies all of a block, or nothing. The only piece of the decision is what its program has returned.
pub(super) async fn apply(
    item: &mut Item,
    key: &Key<'_>,
    caller: &Caller,
    block: &Block,
    revision: u64,
) -> CasOutcome {
    let scope = key.scope();
    let began = scope.env().now();
    let draft = Arc::new(ItemDraft {
        keyspace: scope.keyspace().clone(),
        cas: caller.cas.clone(),
        revision,
        now: scope.now(),
        // Half of the time is left for the rest of the round.
        deadline: began + caller.deadline.saturating_duration_since(began) / 2,
        item: item.clone().into(),
        savepoint: item.clone().into(),
        failure: Mutex::default(),
    });
    let interpreter = scope.keyspace().interpreter();
    let replies = interpreter.run(&block.program, draft.clone()).await?;
    draft.check()?;

    let mut changed = draft.item.lock().clone();
    let mut decision = changed.apply(key, &CasRequest::new(CasOp::Read), None, revision)?;
    decision.pieces = vec![Piece {
        bytes: replies,
        score: None,
    }];
    *item = changed;
    Ok(decision)
}

impl ItemDraft {
    fn with_item<T>(
        &self,
        work: impl FnOnce(&mut Item, &Key) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let scope =
            Scope::internal(&self.keyspace, self.cas.namespace, self.deadline)?.at(self.now);
        let key = Key::new(&scope, &self.cas.address.key())?;
        work(&mut self.item.lock(), &key)
    }
}

impl KeyDraft for ItemDraft {
    async fn apply(&self, request: CasRequest, ttl: Option<Ttl>) -> Result<Decision, Error> {
        self.with_item(|item, key| item.apply(key, &request, ttl, self.revision))
    }

    async fn describe(&self) -> Result<Summary, Error> {
        self.summary()
    }
}

impl KeyView for ItemDraft {
    fn answer(&self, request: KeyRequest) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            let answer = draft_requests::answer(self, &self.cas, request).await;
            answer.inspect_err(|error| {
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

impl Draft for ItemDraft {
    fn summary(&self) -> Result<Summary, Error> {
        self.with_item(|item, key| item.summary(key))
    }

    fn check(&self) -> Result<(), Error> {
        match &*self.failure.lock() {
            Some(failure) => Err(failure.clone()),
            None if self.keyspace.env().now() > self.deadline => Err(out_of_time()),
            None => Ok(()),
        }
    }

    fn set_savepoint(&self) {
        self.savepoint.lock().clone_from(&self.item.lock());
    }

    fn roll_back(&self) {
        self.item.lock().clone_from(&self.savepoint.lock());
    }
}
