//! The namespace that parts are written to, with the rules for writing there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use bytes::Bytes;

use super::large::{BackedUpChunks, have_same_content};
use super::retry::{is_retryable, with_retries};
use crate::api::content::Sibling;
use crate::cli::output::say;
use crate::protocol::{BatchOp, KeyOp, Outcome, Request, Response};
use crate::{Client, Code, Entry, Error, Quorum, Read, Ttl};

/// A read that tells only whether there is a value, and gives its causal context.
pub const PROBE: KeyOp = KeyOp::GetPart {
    offset: 0,
    length: 0,
};

/// Deletes a key of any type.
pub const DELETE: KeyOp = KeyOp::Replace { value: None };

/// What happens to a key or element that already has a value.
#[derive(Clone, Copy, PartialEq)]
pub enum IfPresent {
    Keep,
    Overwrite,
}

/// Tells what has expired already, and need not be written.
pub type Clock = fn() -> SystemTime;

pub struct Target {
    client: Client,
    if_present: IfPresent,
    default_ttl: Option<Ttl>,
    pub chunks: BackedUpChunks,
    pub clock: Clock,
    misses_a_replica: AtomicBool,
}

impl Target {
    /// `default_ttl` is for keys that have no expiry of their own. `None` leaves it to the
    /// namespace.
    pub fn new(client: Client, if_present: IfPresent, default_ttl: Option<Ttl>) -> Self {
        Self {
            client,
            if_present,
            default_ttl,
            chunks: BackedUpChunks::default(),
            clock: system_clock,
            misses_a_replica: false.into(),
        }
    }

    pub fn overwrites(&self) -> bool {
        self.if_present == IfPresent::Overwrite
    }

    /// The TTL for a value, or for a collection as a whole.
    pub fn key_ttl(&self, expires: Option<SystemTime>) -> Option<Ttl> {
        expires.map(Ttl::Until).or(self.default_ttl)
    }

    /// The TTL for a write into a collection, which has a TTL of its own.
    pub fn element_ttl(&self, expires: Option<SystemTime>) -> Option<Ttl> {
        crate::api::content::element_ttl(expires, self.default_ttl)
    }

    pub async fn on_key<T>(&self, key: &Bytes, op: KeyOp, ttl: Option<Ttl>) -> Result<T, Error>
    where
        T: TryFrom<Response, Error = Error>,
    {
        self.on_field(key, None, op, ttl).await
    }

    pub async fn on_field<T>(
        &self,
        key: &Bytes,
        field: Option<&[u8]>,
        mut op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Result<T, Error>
    where
        T: TryFrom<Response, Error = Error>,
    {
        let client = match ttl {
            Some(ttl) => self.client.with_ttl(ttl),
            None => self.client.clone(),
        };
        if op.writes_large_value() {
            return self.chunks.send(&client, key, op).await?.try_into();
        }
        with_retries(async || client.on_key(key, field, op.clone()).await).await
    }

    /// If the versions of a value or field are the first of these siblings, as after an interruption, it returns them.
    pub async fn first_of(
        &self,
        key: &Bytes,
        field: Option<&[u8]>,
        siblings: &[Sibling],
    ) -> Result<Option<Vec<Entry>>, Error> {
        let Read { entries, .. } = self.on_field(key, field, KeyOp::Get, None).await?;
        let mut pairs = std::iter::zip(siblings, &entries);
        let are_first = entries.len() <= siblings.len()
            && pairs.all(|(sibling, entry)| have_same_content(&sibling.value, &entry.value));
        Ok(are_first.then_some(entries))
    }

    /// For a key that is to get a counter. It reads every replica, since an interrupted run may have left the count
    /// on one, and a second would add to it.
    pub async fn on_all_replicas<T>(&self, key: &Bytes, op: KeyOp) -> Result<T, Error>
    where
        T: TryFrom<Response, Error = Error>,
    {
        if !self.misses_a_replica.load(Relaxed) {
            let (_, mut options) = self.client.scope();
            options.r = Some(Quorum::All);
            let client = self.client.with_options(options);
            match client.on_key(key, None, op.clone()).await {
                Err(error) if is_retryable(&error) => self.note_missing_replica(&error),
                answer => return answer,
            }
        }
        self.on_key(key, op, None).await
    }

    fn note_missing_replica(&self, error: &Error) {
        if !self.misses_a_replica.swap(true, Relaxed) {
            say(format_args!(
                "warning: if an earlier run was interrupted, a counter that it was writing may count twice, since not every replica can be asked: {}.",
                error.detail
            ));
        }
    }

    pub async fn delete(&self, key: &Bytes) -> Result<(), Error> {
        self.on_key::<i64>(key, DELETE, None).await?;
        Ok(())
    }

    /// Sends gets and puts in one request, and retries one by one those that may yet succeed.
    pub async fn batch(&self, ops: Vec<BatchOp>) -> Result<Vec<Result<Response, Error>>, Error> {
        if ops.is_empty() {
            return Ok(Vec::new());
        }
        let (namespace, options) = self.client.scope();
        let request = Request::Batch {
            namespace,
            ops: ops.clone(),
            options,
        };
        let outcomes: Vec<Outcome> =
            with_retries(async || self.client.ask(request.clone()).await).await?;

        let mut results = Vec::new();
        for (outcome, BatchOp { key, op, ttl }) in outcomes.into_iter().zip(ops) {
            results.push(match outcome.into_result() {
                Err(error) if is_retryable(&error) && op.is_write() => {
                    self.on_key(&key, op, ttl).await.map(Response::Written)
                }
                Err(error) if is_retryable(&error) => {
                    self.on_key(&key, op, ttl).await.map(Response::Read)
                }
                result => result,
            });
        }
        Ok(results)
    }
}

/// Refuses to write a key with siblings to a transactional namespace, which could keep only one.
pub async fn check_takes_siblings(
    client: &Client,
    namespace: &str,
    key: &[u8],
) -> Result<(), Error> {
    let settings = client.namespaces().await?.remove(namespace);
    if settings.is_none_or(|it| it.transactions != Some(true)) {
        return Ok(());
    }
    Err(siblings_error(namespace, key))
}

pub fn siblings_error(namespace: &str, key: &[u8]) -> Error {
    let detail = format!(
        "the key {:?} has siblings, which the transactional namespace {namespace:?} cannot hold, \
         so nothing was written; merge the siblings of every key at the source first",
        String::from_utf8_lossy(key)
    );
    Error::new(Code::Refused, detail)
}

#[expect(
    clippy::disallowed_methods,
    reason = "the simulator hands in another clock"
)]
pub fn system_clock() -> SystemTime {
    SystemTime::now()
}

pub fn has_expired(expires: Option<SystemTime>, clock: Clock) -> bool {
    expires.is_some_and(|expires| expires <= clock())
}
