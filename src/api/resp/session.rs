//! The state of one connection, and its way to the node.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::Shared;
use super::frame::MAX_COMMAND;
use super::reply::{Fault, Outcome, Reply};
use super::table::Call;
use crate::api::Caller;
use crate::protocol::{
    CasOp, CasRequest, DEFAULT_NAMESPACE, Decision, Item, KeyOp, KeyRequest, Options, Page,
    Request, Response, Selection, Summary, Type,
};
use crate::{Error, Ttl};

/// The most that a command gathers from the pages of a listing.
pub(super) const MAX_GATHERED: usize = 64 << 20;

pub(super) struct Session {
    pub shared: Arc<Shared>,
    pub id: i64,
    pub caller: Caller,
    pub namespace: String,
    pub name: Option<Bytes>,
    pub resp3: bool,
    pub transaction: Option<Transaction>,
    pub is_closing: bool,
}

/// The commands since `MULTI`.
#[derive(Default)]
pub(super) struct Transaction {
    pub calls: Vec<Call>,
    pub has_failed: bool,
    bytes: usize,
}

pub(super) trait Answer: TryFrom<Response, Error = Error> {}

impl<T: TryFrom<Response, Error = Error>> Answer for T {}

impl Session {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (id, namespace) = (
            shared.last_id.fetch_add(1, Relaxed) + 1,
            DEFAULT_NAMESPACE.into(),
        );
        Self {
            shared,
            id,
            namespace,
            caller: Caller::Anonymous,
            name: None,
            resp3: false,
            transaction: None,
            is_closing: false,
        }
    }

    pub fn admit(&self) -> Outcome<()> {
        Ok(self.shared.access.admit(self.caller).map(drop)?)
    }

    /// Runs a command, or queues it within a transaction.
    pub async fn take(&mut self, call: Outcome<Call>) -> Reply {
        let call = call.and_then(|call| {
            if call.is_for_strangers() {
                Ok(call)
            } else {
                self.admit().map(|()| call)
            }
        });
        let Some(transaction) = self
            .transaction
            .as_mut()
            .filter(|_| !call.as_ref().is_ok_and(Call::steers_transaction))
        else {
            return async { call?.run_alone(self).await }.await.into();
        };
        let queued = call.and_then(|call| {
            transaction.bytes += call.weight();
            (transaction.bytes <= MAX_COMMAND)
                .then(|| transaction.calls.push(call))
                .ok_or(Fault::new("the transaction is over the limit of 32 MiB"))
        });
        transaction.has_failed |= queued.is_err();
        queued.map(|()| Reply::Status("QUEUED".into())).into()
    }

    /// The same client, in another namespace.
    pub fn within(&self, namespace: String) -> Self {
        Self {
            shared: self.shared.clone(),
            namespace,
            name: None,
            transaction: None,
            ..*self
        }
    }

    pub async fn ask<T: Answer>(&self, request: Request) -> Result<T, Error> {
        self.shared
            .access
            .call(self.caller, request)
            .await?
            .try_into()
    }

    pub async fn on_field<T: Answer>(
        &self,
        key: &Bytes,
        field: Option<&Bytes>,
        op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Outcome<T> {
        let (namespace, options) = (
            self.namespace.clone(),
            Options {
                ttl,
                ..Options::default()
            },
        );
        Ok(self
            .ask(Request::Key(KeyRequest {
                namespace,
                key: key.clone(),
                field: field.cloned(),
                op,
                options,
            }))
            .await?)
    }

    pub async fn on_key<T: Answer>(&self, key: &Bytes, op: KeyOp) -> Outcome<T> {
        self.on_field(key, None, op, None).await
    }

    pub async fn act(&self, key: &Bytes, act: CasOp) -> Outcome<Decision> {
        self.on_key(key, CasRequest::lenient(act).into()).await
    }

    pub async fn describe(&self, key: &Bytes) -> Outcome<Summary> {
        self.on_key(key, KeyOp::Describe).await
    }

    /// Refuses a key of another type, and tells whether it exists.
    pub async fn expect(&self, key: &Bytes, wanted: Type) -> Outcome<bool> {
        let holds = self.describe(key).await?.holds;
        if holds.is_some_and(|holds| holds != wanted) {
            Err(Fault::WRONG_TYPE)
        } else {
            Ok(holds.is_some())
        }
    }

    /// Tells whether there was anything.
    pub async fn delete(&self, key: &Bytes) -> Outcome<bool> {
        Ok(self
            .on_key::<i64>(key, KeyOp::Replace { value: None })
            .await?
            > 0)
    }

    /// The next page of the keys, or of the elements of a map or set. `selection` is `None` after the last.
    pub async fn page(
        &self,
        of: Option<(&Bytes, Type)>,
        selection: &mut Option<Selection>,
    ) -> Outcome<Option<Vec<Item>>> {
        let Some(asked) = selection.take() else {
            return Ok(None);
        };
        let Page { items, cursor } = match of {
            Some((key, of)) => {
                self.on_key(
                    key,
                    KeyOp::List {
                        of,
                        selection: asked.clone(),
                    },
                )
                .await?
            }
            None => {
                self.ask(Request::Scan {
                    namespace: self.namespace.clone(),
                    selection: asked.clone(),
                    options: Options::default(),
                })
                .await?
            }
        };
        *selection = cursor.map(|cursor| Selection {
            cursor: Some(cursor),
            ..asked
        });
        Ok(Some(items))
    }

    /// All items, or at least `enough`.
    pub async fn gather(
        &self,
        of: Option<(&Bytes, Type)>,
        selection: Selection,
        enough: usize,
    ) -> Outcome<Vec<Item>> {
        let (mut selection, mut all, mut bytes) = (Some(selection), Vec::new(), 0);
        while all.len() < enough
            && let Some(items) = self.page(of, &mut selection).await?
        {
            let size = |item: &Item| {
                64 + item.name.len()
                    + item
                        .entries
                        .iter()
                        .map(|entry| entry.value.bytes.len())
                        .sum::<usize>()
            };
            bytes += items.iter().map(size).sum::<usize>();
            if bytes > MAX_GATHERED {
                return Err(too_much());
            }
            all.extend(items);
        }
        Ok(all)
    }

    pub async fn count(&self, of: Option<(&Bytes, Type)>) -> Outcome {
        let (mut selection, mut count) = (Some(Selection::default()), 0);
        while let Some(items) = self.page(of, &mut selection).await? {
            count += items.len();
        }
        Ok(count.into())
    }
}

pub(super) fn too_much() -> Fault {
    Fault::new("the command would have to hold over 64 MiB; read it in parts")
}

/// Runs a request for each item, many at a time, and keeps their order.
pub(super) async fn for_each<I, T, F: Future<Output = Outcome<T>>>(
    items: Vec<I>,
    request: impl Fn(I) -> F,
) -> Outcome<Vec<T>> {
    let (mut items, mut done) = (items.into_iter().peekable(), Vec::new());
    while items.peek().is_some() {
        done.extend(
            futures_util::future::try_join_all(
                items.by_ref().take(32).map(&request).collect::<Vec<_>>(),
            )
            .await?,
        );
    }
    Ok(done)
}
