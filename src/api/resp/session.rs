//! The state of one connection, and the requests that it sends to the node.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::clients::Client;
use super::effects;
use super::postponed::Postponed;
use super::shared::Shared;
use super::wire::{Args, Fault, MAX_COMMAND, Outcome, Version};
use crate::api::Caller;
use crate::config::ClusterConfig;
use crate::coordinator::Waiter;
use crate::env::Bug;
use crate::protocol::{
    CasOp, CasRequest, DEFAULT_NAMESPACE, Decision, KeyOp, KeyRequest, KeyState, Limits, Options,
    Permission, Request, Response, Summary, Token, Ttl, Type, Value, not_for_large_values,
};
use crate::transport::Reach;
use crate::types::{Channels, KeyView, NamespaceView, Subscriber, check_channel};
use crate::{Code, Error};

pub struct Session {
    shared: Arc<Shared>,
    client: Arc<Client>,
    caller: Caller,
    pub namespace: String,
    /// What `CLIENT SETNAME` has set.
    pub name: Option<Bytes>,
    pub version: Version,
    pub transaction: Option<Transaction>,
    pub watches: Watches,
    /// From its first `SUBSCRIBE` on.
    pub subscriber: Option<Arc<Subscriber>>,
    pub is_closing: bool,
    /// What answers the requests on keys, if the cluster does not.
    view: Option<Arc<dyn KeyView>>,
    /// What answers all requests, at the sequencer of a transactional namespace.
    namespace_view: Option<Arc<dyn NamespaceView>>,
    /// There, what keeps the messages that scripts publish.
    pub postponed: Option<Arc<Postponed>>,
}

/// What `WATCH` has seen.
#[derive(Default)]
pub struct Watches {
    /// By namespace and key.
    pub states: BTreeMap<(String, Bytes), KeyState>,
    /// A key could not be watched, so it counts as changed.
    pub has_failed: bool,
}

/// The commands that have been queued since `MULTI`.
#[derive(Default)]
pub struct Transaction {
    pub queued: Vec<Args>,
    /// A command could not be queued, so `EXEC` must run none.
    pub has_failed: bool,
    bytes: usize,
}

/// The payload of one kind of [`Response`].
pub trait FromResponse: TryFrom<Response, Error = Error> {}

impl<T: TryFrom<Response, Error = Error>> FromResponse for T {}

impl Session {
    pub fn new(shared: Arc<Shared>, client: Arc<Client>) -> Self {
        Self {
            client,
            shared,
            caller: Caller::Anonymous,
            namespace: DEFAULT_NAMESPACE.into(),
            name: None,
            version: Version::Resp2,
            transaction: None,
            watches: Watches::default(),
            subscriber: None,
            postponed: None,
            is_closing: false,
            view: None,
            namespace_view: None,
        }
    }

    /// Returns to the state of a new connection, but keeps the ID.
    pub fn reset(&mut self) {
        *self = Self::new(self.shared.clone(), self.client.clone());
    }

    /// The same client, outside any transaction.
    pub fn fork(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            client: self.client.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            transaction: None,
            watches: Watches::default(),
            subscriber: self.subscriber.clone(),
            postponed: self.postponed.clone(),
            view: self.view.clone(),
            namespace_view: self.namespace_view.clone(),
            ..*self
        }
    }

    /// The same client, in another namespace.
    pub fn in_namespace(&self, namespace: String) -> Self {
        Self {
            namespace,
            ..self.fork()
        }
    }

    pub fn with_view(self, view: Arc<dyn KeyView>) -> Self {
        Self {
            view: Some(view),
            ..self
        }
    }

    pub fn has_view(&self) -> bool {
        self.view.is_some()
    }

    pub fn with_namespace_view(self, view: Arc<dyn NamespaceView>) -> Self {
        Self {
            namespace_view: Some(view),
            postponed: Some(Arc::default()),
            ..self
        }
    }

    /// Whether its commands run at a sequencer, where no other client comes between their requests.
    pub fn is_isolated(&self) -> bool {
        self.namespace_view.is_some()
    }

    /// Whether its commands on data must be sent to a sequencer.
    pub fn is_transactional(&self) -> bool {
        !self.is_isolated() && !self.has_view() && self.has_transactions(&self.namespace)
    }

    /// A numbered database that does not exist yet will be of the same kind as `default`.
    pub fn has_transactions(&self, namespace: &str) -> bool {
        self.cluster_config().is_ok_and(|config| {
            let found = config.namespaces.get(namespace);
            let found = found.or_else(|| config.namespaces.get(DEFAULT_NAMESPACE));
            found.is_some_and(|it| it.transactions)
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// Brings what `CLIENT LIST` shows of this client up to date.
    pub fn show_command(&self, command: &'static str) {
        let mut activity = self.client.activity.lock();
        activity.command = command;
        activity.at = self.shared.env.now();
        activity.name.clone_from(&self.name);
        activity.caller = self.caller;
        activity.namespace.clone_from(&self.namespace);
        activity.version = self.version;
        activity.queued = self.transaction.as_ref().map(|it| it.queued.len());
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    /// The time of the node, or of the view, in milliseconds since 1970. It is zero while the node
    /// has yet to learn it.
    pub fn now(&self) -> i64 {
        let fixed = self.view.as_ref().and_then(|view| view.fixed_time());
        let fixed = fixed.or_else(|| self.namespace_view.as_ref().map(|view| view.time()));
        (fixed.unwrap_or_else(|| self.shared.env.wall()).0 / 1000) as i64
    }

    /// Commands turn times to live into points in time before they send any request, so they cannot
    /// leave this wait to the node.
    pub async fn try_to_learn_time(&self) {
        if !self.shared.env.knows_time() {
            self.shared.access.try_to_learn_time().await;
        }
    }

    /// Random numbers for one command.
    pub fn rng(&self) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.shared.env.random())
    }

    pub fn cluster_config(&self) -> Result<Arc<ClusterConfig>, Error> {
        self.shared.access.config()
    }

    /// Whether the cluster may use what release 1 cannot read.
    pub fn is_past_first_level(&self) -> bool {
        let config = self.cluster_config();
        self.is_isolated() || config.is_ok_and(|config| !config.level.is_first())
    }

    /// A token that is refused leaves the session logged in as it was.
    pub fn log_in(&mut self, token: &[u8]) -> Outcome<()> {
        let access = &self.shared.access;
        let caller = access.identify(Some(String::from_utf8_lossy(token).trim()));
        match access.admit(caller) {
            // Its subscriptions would keep the rights of the token before.
            Ok(_) if caller != self.caller && self.is_subscribed() => Err(Fault::new(
                "a connection that is subscribed cannot change its token",
            )),
            Ok(_) => {
                self.caller = caller;
                Ok(())
            }
            Err(error) if error.code == Code::Unauthorized => Err(Fault(
                "WRONGPASS invalid username-password pair or user is disabled.".into(),
            )),
            Err(error) => Err(error.into()),
        }
    }

    /// Fails if the client needs a token and has shown none, or one that has been revoked.
    pub fn check_login(&self) -> Outcome<()> {
        self.shared.access.admit(self.caller)?;
        Ok(())
    }

    pub fn may_write(&self) -> bool {
        self.is_allowed(Permission::Write, Some(&self.namespace))
    }

    /// Those of the client's token.
    pub fn limits(&self) -> Option<Limits> {
        let Caller::Bearer(_) = self.caller else {
            return None;
        };
        self.shared.access.admit(self.caller).ok()??.limits()
    }

    /// Whether the client has a permission in a namespace, or with `None` in all.
    pub fn is_allowed(&self, permission: Permission, namespace: Option<&str>) -> bool {
        let allows = |token: Arc<Token>| token.allows(permission, namespace);
        let admitted = self.shared.access.admit(self.caller);
        admitted.is_ok_and(|token| token.is_none_or(allows))
    }

    /// It fails where the answer has a large value, which few commands can take.
    pub async fn request<T: FromResponse>(&self, request: Request) -> Result<T, Error> {
        let mut response = self.request_with_manifests(request).await?;
        if !response.large_values_mut().is_empty() {
            return Err(not_for_large_values());
        }
        response.try_into()
    }

    /// The typed API in this session's namespace, with its rights. No view answers that.
    pub fn node_client(&self) -> crate::Client {
        self.shared
            .access
            .client(self.caller)
            .namespace(&self.namespace)
    }

    /// Every request of every command passes here, to the view or to the cluster.
    pub async fn request_with_manifests(&self, request: Request) -> Result<Response, Error> {
        match (&self.view, &self.namespace_view, request) {
            (Some(view), _, Request::Key(request)) => view.answer(request).await,
            (_, Some(view), request) => view.answer(request).await,
            (.., request) => self.call_cluster(request).await,
        }
    }

    pub async fn call_cluster(&self, request: Request) -> Result<Response, Error> {
        let is_counted = request.is_write() && !self.shared.env.planted(Bug::ForgetEarlierWrites);
        if is_counted {
            effects::begin_write();
        }
        let kind = effects::WriteKind::of(&request);
        let outcome = self.shared.access.call(self.caller, request).await;
        if is_counted {
            effects::end_write(kind, &outcome);
        }
        outcome
    }

    /// Sends `op` for a field of a hash or, without a field, for the key itself.
    pub async fn on_field<T: FromResponse>(
        &self,
        key: &Bytes,
        field: Option<&Bytes>,
        op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Outcome<T> {
        Ok(self.request(self.key_request(key, field, op, ttl)).await?)
    }

    pub fn key_request(
        &self,
        key: &Bytes,
        field: Option<&Bytes>,
        op: KeyOp,
        ttl: Option<Ttl>,
    ) -> Request {
        Request::Key(KeyRequest {
            namespace: self.namespace.clone(),
            key: key.clone(),
            field: field.cloned(),
            op,
            options: Options {
                ttl,
                ..Options::default()
            },
        })
    }

    pub async fn on_key<T: FromResponse>(&self, key: &Bytes, op: KeyOp) -> Outcome<T> {
        self.on_field(key, None, op, None).await
    }

    /// Sends a CAS request with no conditions, which makes `op` linearizable.
    pub async fn cas(&self, key: &Bytes, op: CasOp) -> Outcome<Decision> {
        self.on_key(key, CasRequest::lenient(op).into()).await
    }

    /// The key's type and expiry.
    pub async fn describe(&self, key: &Bytes) -> Outcome<Summary> {
        self.describe_field(key, None).await
    }

    pub async fn describe_field(&self, key: &Bytes, field: Option<&Bytes>) -> Outcome<Summary> {
        self.on_field(key, field, KeyOp::Describe, None).await
    }

    pub async fn exists(&self, key: &Bytes) -> Outcome<bool> {
        Ok(self.describe(key).await?.holds.is_some())
    }

    /// Tells whether the key exists, and fails if it has another type.
    pub async fn exists_as(&self, key: &Bytes, wanted: Type) -> Outcome<bool> {
        match self.describe(key).await?.holds {
            None => Ok(false),
            Some(holds) if holds == wanted => Ok(true),
            Some(_) => Err(Fault::WRONG_TYPE),
        }
    }

    /// Puts a string in place of a key of any type.
    pub async fn replace(&self, key: &Bytes, value: Value, ttl: Option<Ttl>) -> Outcome<()> {
        let op = KeyOp::Replace { value: Some(value) };
        self.on_field::<i64>(key, None, op, ttl).await?;
        Ok(())
    }

    /// Deletes a key of any type, and tells whether it existed.
    pub async fn delete(&self, key: &Bytes) -> Outcome<bool> {
        let deleted: i64 = self.on_key(key, KeyOp::Replace { value: None }).await?;
        Ok(deleted > 0)
    }
}

/// Waiting, and pub/sub.
impl Session {
    /// The caller must have run a command on the keys, which shows that it may read them.
    pub async fn waiter(&self, keys: &[Bytes], pops_from: Option<Type>) -> Outcome<Waiter> {
        let service = self.shared.access.service();
        Ok(service.waiter(&self.namespace, keys, pops_from).await?)
    }

    pub fn channels(&self) -> Result<Arc<Channels>, Error> {
        self.shared.access.service().channels()
    }

    /// Fails unless the client's token may use a channel or pattern of this name.
    pub fn check_channel(&self, name: &[u8]) -> Result<(), Error> {
        match &self.namespace_view {
            Some(view) => view.check_channel(name),
            None => self.limits().map_or(Ok(()), |it| check_channel(&it, name)),
        }
    }

    /// Fails unless the client has the permission in its namespace.
    pub fn reach(&self, permission: Permission) -> Outcome<Reach> {
        self.check_login()?;
        if !self.is_allowed(permission, Some(&self.namespace)) {
            let detail = "the token may not use the channels of this namespace in that way";
            return Err(Error::new(Code::Forbidden, detail).into());
        }
        Ok(Reach {
            namespace: self.namespace.clone(),
            is_global: self.is_allowed(permission, None),
        })
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscriber
            .as_ref()
            .is_some_and(|it| it.is_subscribed())
    }

    /// In RESP2 a message cannot be told from a reply, so a subscriber has few commands.
    pub fn only_listens(&self) -> bool {
        self.is_subscribed() && self.version == Version::Resp2
    }
}

impl Transaction {
    pub fn queue(&mut self, args: Args) -> Outcome<()> {
        self.bytes += 64 + args.iter().map(|word| 32 + word.len()).sum::<usize>();
        if self.bytes > MAX_COMMAND {
            return Err(Fault::new("the transaction is over the limit of 32 MiB"));
        }
        self.queued.push(args);
        Ok(())
    }
}

/// How many requests with short answers a command has under way: as many as a node always admits.
pub const SMALL_REQUESTS_AT_ONCE: usize = 128;
/// The same where each answer may be a whole value.
pub const REQUESTS_AT_ONCE: usize = 32;

/// Sends a request for each item, several at a time, and returns the results in the items' order.
pub async fn request_each<I, T, F: Future<Output = Outcome<T>>>(
    items: Vec<I>,
    request: impl Fn(I) -> F,
) -> Outcome<Vec<T>> {
    request_in_waves(REQUESTS_AT_ONCE, items, request).await
}

/// As [`request_each`], with `at_once` under way. No wave follows one in which any has failed.
pub async fn request_in_waves<I, T, F: Future<Output = Outcome<T>>>(
    at_once: usize,
    items: Vec<I>,
    request: impl Fn(I) -> F,
) -> Outcome<Vec<T>> {
    let mut items = items.into_iter().peekable();
    let mut results = Vec::new();
    while items.peek().is_some() {
        let requests: Vec<_> = items.by_ref().take(at_once).map(&request).collect();
        // None is dropped when another fails, which would leave its outcome unknown.
        for outcome in futures_util::future::join_all(requests).await {
            results.push(outcome?);
        }
    }
    Ok(results)
}
