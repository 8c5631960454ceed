//! One client's token, and the requests that its commands send.

use bytes::Bytes;

use super::command::{Mode, Step, Store};
use super::item::{Item, Labels, NAMESPACE, ttl_of, ttl_of_touch};
use super::shared::Shared;
use crate::api::Caller;
use crate::protocol::{
    CasOp, CasRequest, Condition, Decision, KeyOp, KeyRequest, Modification, NamespaceSettings,
    Options, Read, Request, Response, Storage, Ttl, Type, not_for_large_values,
};
use crate::{Code, Error};

pub struct Session<'a> {
    pub shared: &'a Shared,
    caller: Caller,
}

/// What came of a write.
pub enum Outcome {
    Done(Decision),
    /// The key exists and must not, or must and does not.
    NotStored,
    /// It has another token.
    Changed,
    NotFound,
}

impl<'a> Session<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            caller: Caller::Anonymous,
        }
    }

    /// Whether the client needs a token and has shown none, or one that has been revoked.
    pub fn must_log_in(&self) -> bool {
        let admitted = self.shared.access.admit(self.caller);
        admitted.is_err_and(|error| error.code == Code::Unauthorized)
    }

    /// `credentials` are a name, which is ignored, and after a space the token.
    pub fn log_in(&mut self, credentials: &[u8]) -> bool {
        let credentials = String::from_utf8_lossy(credentials);
        let caller = self
            .shared
            .access
            .identify(credentials.split_whitespace().last());
        let is_admitted = self.shared.access.admit(caller).is_ok();
        if is_admitted {
            self.caller = caller;
        }
        is_admitted
    }

    pub async fn get(&self, key: &Bytes) -> Result<Option<Item>, Error> {
        let read: Read = self.on_key(key, KeyOp::Get, None).await?;
        Ok(Item::latest(read.entries))
    }

    /// The item has the expiry that it had before.
    pub async fn get_and_touch(&self, key: &Bytes, exptime: i64) -> Result<Option<Item>, Error> {
        let touch = CasRequest {
            return_previous: true,
            ..CasRequest::lenient(CasOp::Touch(Type::Value, ttl_of_touch(exptime)))
        };
        let Decision { entries, etag, .. } = self.on_key(key, touch.into(), None).await?;
        Ok(Item::latest(entries).map(|item| Item {
            etag: etag.unwrap_or(item.etag),
            ..item
        }))
    }

    /// Returns whether the key exists.
    pub async fn touch(&self, key: &Bytes, exptime: i64) -> Result<bool, Error> {
        let ttl = ttl_of_touch(exptime);
        Ok(self.on_key::<i64>(key, KeyOp::Expire { ttl }, None).await? > 0)
    }

    /// Returns whether the key existed.
    pub async fn delete(&self, key: &Bytes) -> Result<bool, Error> {
        Ok(self
            .on_key::<i64>(key, KeyOp::Replace { value: None }, None)
            .await?
            > 0)
    }

    /// A `set` that need not tell its token, and so need not be conditional.
    pub async fn set(&self, store: &Store) -> Result<(), Error> {
        let value = Some(labelled(store));
        let stored =
            self.on_key::<i64>(&store.key, KeyOp::Replace { value }, ttl_of(store.exptime));
        stored.await.map(drop)
    }

    pub async fn store(&self, store: &Store) -> Result<Outcome, Error> {
        let (op, ttl) = match store.mode {
            Mode::Set | Mode::Add | Mode::Replace => {
                (CasOp::Put(labelled(store)), ttl_of(store.exptime))
            }
            Mode::Append => (CasOp::Append(store.bytes.clone()), None),
            Mode::Prepend => (
                CasOp::Modify(Modification::Prepend(store.bytes.clone())),
                None,
            ),
        };
        if let Some(token) = store.token.filter(|_| store.mode != Mode::Add) {
            let extends = matches!(store.mode, Mode::Append | Mode::Prepend);
            return Ok(match self.with_token(&store.key, token, op, ttl).await? {
                Outcome::NotFound if extends => Outcome::NotStored,
                outcome => outcome,
            });
        }
        let conditions = match store.mode {
            Mode::Set => Vec::new(),
            Mode::Add => vec![Condition::Absent],
            Mode::Replace | Mode::Append | Mode::Prepend => vec![Condition::Present],
        };
        let decision = self.decide(&store.key, conditions, op, ttl).await?;
        Ok(if decision.met {
            Outcome::Done(decision)
        } else {
            Outcome::NotStored
        })
    }

    pub async fn adjust(
        &self,
        key: &Bytes,
        step: Step,
        token: Option<u64>,
        ttl: Option<Ttl>,
    ) -> Result<Outcome, Error> {
        let op = CasOp::Modify(match step {
            Step::Up(by) => Modification::Increase(by),
            Step::Down(by) => Modification::Decrease(by),
        });
        if let Some(token) = token {
            return self.with_token(key, token, op, ttl).await;
        }
        let decision = self.decide(key, vec![Condition::Present], op, ttl).await?;
        Ok(if decision.met {
            Outcome::Done(decision)
        } else {
            Outcome::NotFound
        })
    }

    /// A token does not give its ETag back, so this reads that first.
    pub async fn with_token(
        &self,
        key: &Bytes,
        token: u64,
        op: CasOp,
        ttl: Option<Ttl>,
    ) -> Result<Outcome, Error> {
        match self.get(key).await? {
            Some(item) if item.token() == token => {
                self.decide_if(key, vec![Condition::etag(&item.etag)], op, ttl)
                    .await
            }
            Some(_) => Ok(Outcome::Changed),
            None => Ok(Outcome::NotFound),
        }
    }

    /// Applies the operation if the key still has this item. With no `ttl`, it keeps the item's expiry.
    pub async fn in_place_of(
        &self,
        key: &Bytes,
        item: &Item,
        op: CasOp,
        ttl: Option<Ttl>,
    ) -> Result<Outcome, Error> {
        let mut conditions = vec![Condition::etag(&item.etag)];
        if ttl.is_none() {
            conditions.push(Condition::Expires(item.expires.map(Into::into)));
        }
        let ttl = ttl.unwrap_or(item.ttl());
        self.decide_if(key, conditions, op, Some(ttl)).await
    }

    /// The conditions are on an item that has been read.
    async fn decide_if(
        &self,
        key: &Bytes,
        conditions: Vec<Condition>,
        op: CasOp,
        ttl: Option<Ttl>,
    ) -> Result<Outcome, Error> {
        let decision = self.decide(key, conditions, op, ttl).await?;
        Ok(match (decision.met, decision.existed) {
            (true, _) => Outcome::Done(decision),
            (false, true) => Outcome::Changed,
            (false, false) => Outcome::NotFound,
        })
    }

    pub async fn decide(
        &self,
        key: &Bytes,
        conditions: Vec<Condition>,
        op: CasOp,
        ttl: Option<Ttl>,
    ) -> Result<Decision, Error> {
        let request = CasRequest {
            conditions,
            // A number is short, and `ma` may be asked for its expiry.
            return_previous: matches!(
                op,
                CasOp::Modify(Modification::Increase(_) | Modification::Decrease(_))
            ),
            ..CasRequest::lenient(op)
        };
        self.on_key(key, request.into(), ttl).await
    }

    pub async fn flush(&self) -> Result<(), Error> {
        let flush = Request::Flush {
            namespace: NAMESPACE.into(),
        };
        self.call(flush).await.map(drop)
    }

    async fn on_key<T: TryFrom<Response, Error = Error>>(
        &self,
        key: &Bytes,
        op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Result<T, Error> {
        let request = Request::Key(KeyRequest {
            namespace: NAMESPACE.into(),
            key: key.clone(),
            field: None,
            op,
            options: Options {
                ttl,
                ..Options::default()
            },
        });
        let mut response = self.call(request).await?;
        if !response.large_values_mut().is_empty() {
            return Err(not_for_large_values());
        }
        response.try_into()
    }

    /// Creates the namespace first if there is none, which takes the right to do so.
    async fn call(&self, request: Request) -> Result<Response, Error> {
        let access = &self.shared.access;
        if !access.config()?.namespaces.contains_key(NAMESPACE) {
            let create = Request::PutNamespace {
                name: NAMESPACE.into(),
                settings: NamespaceSettings {
                    storage: Some(Storage::Memory),
                    ..NamespaceSettings::default()
                },
            };
            let _turn = self.shared.creation.lock().await;
            if !access.config()?.namespaces.contains_key(NAMESPACE) {
                let created = Box::pin(access.call(self.caller, create)).await;
                // Another node may have made it meanwhile, of any kind.
                if let Err(error) = created
                    && !access.config()?.namespaces.contains_key(NAMESPACE)
                {
                    let detail = format!("the namespace {NAMESPACE} could not be created: {error}");
                    return Err(Error::new(error.code, detail));
                }
            }
        }
        access.call(self.caller, request).await
    }
}

fn labelled(store: &Store) -> crate::Value {
    let labels = Labels {
        flags: store.flags,
        ..Labels::default()
    };
    labels.on(store.bytes.clone())
}
