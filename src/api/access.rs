//! Authentication and authorization. Every protocol sends its requests through here.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;

use super::service::{NoService, Service};
use crate::client::Backend;
use crate::config::{ClusterConfig, TokenHash};
use crate::protocol::{KeyOp, KeyRequest, Limits, Permission, Request, Response, Token};
use crate::quic::Secret;
use crate::types::within_limits;
use crate::{Client, Code, Error};

/// The node as one listener sees it: behind a check of each caller's rights.
#[derive(Clone)]
pub struct Access {
    service: Arc<dyn Service>,
    secrets: AdminSecrets,
    audience: Audience,
}

/// The secrets that serve as a token with every right: the cluster's, and during a rotation two. Its clones change together.
#[derive(Clone)]
pub struct AdminSecrets(Arc<ArcSwap<Vec<Secret>>>);

impl AdminSecrets {
    pub fn new(secrets: Vec<Secret>) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(secrets)))
    }

    pub fn replace(&self, secrets: Vec<Secret>) {
        self.0.store(secrets.into());
    }

    pub fn count(&self) -> usize {
        self.0.load().len()
    }
}

impl From<Secret> for AdminSecrets {
    fn from(only: Secret) -> Self {
        Self::new(vec![only])
    }
}

/// Whom a listener serves without a token, as long as the cluster has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Nobody,
    /// Programs on this machine, which alone can reach a loopback listener.
    Local,
    Anyone,
}

/// The credential that a client has presented. Its rights are looked up for each request, so
/// revoking a token also affects open connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Anonymous,
    /// With the secret's id.
    SecretHolder(u64),
    Bearer(TokenHash),
}

/// The operator's setting for clients that have no token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnonymousAccess {
    OnlyOnLoopback,
    Allowed,
}

impl Access {
    pub fn new(
        service: Arc<dyn Service>,
        secrets: impl Into<AdminSecrets>,
        listener: IpAddr,
        anonymous: AnonymousAccess,
    ) -> Self {
        let audience = if anonymous == AnonymousAccess::Allowed {
            Audience::Anyone
        } else if listener.to_canonical().is_loopback() {
            Audience::Local
        } else {
            Audience::Nobody
        };
        Self {
            service,
            secrets: secrets.into(),
            audience,
        }
    }

    /// Admits nobody, and leads to no node.
    pub(super) fn closed() -> Self {
        Self {
            service: Arc::new(NoService),
            secrets: AdminSecrets::new(Vec::new()),
            audience: Audience::Nobody,
        }
    }

    /// The node itself, for what a listener asks on its own behalf. This checks no rights.
    pub(super) fn service(&self) -> &dyn Service {
        &*self.service
    }

    /// See [`Service::config`].
    pub fn config(&self) -> Result<Arc<ClusterConfig>, Error> {
        self.service.config()
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }

    /// See [`Service::try_to_learn_time`].
    pub async fn try_to_learn_time(&self) {
        self.service.try_to_learn_time().await;
    }

    /// Classifies a credential, without checking that it is a known token.
    pub fn identify(&self, token: Option<&str>) -> Caller {
        match token {
            None | Some("") => Caller::Anonymous,
            Some(token) => match self.secrets.0.load().iter().find(|it| it.matches(token)) {
                Some(secret) => Caller::SecretHolder(secret.id()),
                None => Caller::Bearer(TokenHash::of(token)),
            },
        }
    }

    /// Authenticates the caller. Returns the token that limits it, or `None` if it may do anything.
    pub fn admit(&self, caller: Caller) -> Result<Option<Arc<Token>>, Error> {
        let unauthorized = |detail: &str| Err(Error::new(Code::Unauthorized, detail));
        match (caller, self.service.config()) {
            (Caller::SecretHolder(id), _)
                if self.secrets.0.load().iter().any(|it| it.id() == id) =>
            {
                Ok(None)
            }
            (Caller::SecretHolder(_), _) => unauthorized("the cluster secret has been rotated"),
            (Caller::Bearer(_), Err(error)) => Err(Error::new(
                error.code,
                "this node is in no cluster, and knows no tokens",
            )),
            (Caller::Bearer(hash), Ok(config)) => match config.tokens.get(&hash) {
                Some(token) => Ok(Some(token.clone())),
                None => unauthorized(
                    "the token is neither the cluster secret nor one that the cluster knows",
                ),
            },
            (Caller::Anonymous, Ok(config)) if !config.tokens.is_empty() => {
                unauthorized("the cluster has tokens, so a request needs one")
            }
            (Caller::Anonymous, _) if self.audience == Audience::Nobody => unauthorized(
                "this listener is not on loopback, so it needs a token or the cluster secret",
            ),
            (Caller::Anonymous, _) => Ok(None),
        }
    }

    /// Runs a request, if the caller has the right to.
    pub async fn call(&self, caller: Caller, request: Request) -> Result<Response, Error> {
        let token = self.admit(caller)?;
        if let Some(token) = &token {
            authorize(token, &request)?;
        }
        let has_waited = request.longest_wait().is_some();
        let answer = match token.as_ref().and_then(|it| it.limits()) {
            Some(limits) => self.call_within(limits, request),
            None => self.service.call(request),
        };
        let mut response = answer.await?;
        // The token may have been revoked meanwhile.
        if has_waited {
            self.admit(caller)?;
        }
        if let Some(token) = &token {
            hide_unreadable_namespaces(token, &mut response);
        }
        Ok(response)
    }

    /// The typed API, with the caller's rights.
    pub(super) fn client(&self, caller: Caller) -> Client {
        Client::local(Arc::new(AsCaller {
            access: self.clone(),
            caller,
        }))
    }

    /// For a key that the listener itself has named, and that a token's prefix therefore does not apply to.
    pub(super) async fn call_on_own_key(
        &self,
        caller: Caller,
        request: Request,
    ) -> Result<Response, Error> {
        if let Some(token) = self.admit(caller)? {
            authorize(&token, &request)?;
        }
        self.service.call(request).await
    }

    fn call_within(
        &self,
        limits: Limits,
        request: Request,
    ) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move { within_limits(&limits, request, &|it| self.service.call(it)).await })
    }
}

struct AsCaller {
    access: Access,
    caller: Caller,
}

impl Backend for AsCaller {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(self.access.call(self.caller, request))
    }
}

/// For a request that a client has encoded itself. A block's encoding is the nodes' own, and it would run
/// Lua where no Redis listener is open.
pub(super) fn check_is_public(request: &Request) -> Result<(), Error> {
    let has_block = match request {
        Request::Key(KeyRequest {
            op: KeyOp::Conditional(request),
            ..
        }) => request.is_block(),
        Request::Transaction(transaction) => transaction.block.is_some(),
        _ => false,
    };
    if has_block {
        let detail = "a block of commands can be sent only in the Redis protocol";
        return Err(Error::new(Code::BadRequest, detail));
    }
    Ok(())
}

fn authorize(token: &Token, request: &Request) -> Result<(), Error> {
    let Some(Right {
        permission,
        namespace,
    }) = required_right(request)
    else {
        return Ok(());
    };
    if token.allows(permission, namespace) {
        return Ok(());
    }

    let scope = match namespace {
        Some(name) => format!("namespace {:.64}", name.escape_debug().to_string()),
        None => "all namespaces".into(),
    };
    let permission = format!("{permission:?}").to_lowercase();
    let detail = format!(
        "the token {} has no {permission} access to {scope}",
        token.name
    );
    Err(Error::new(Code::Forbidden, detail))
}

fn hide_unreadable_namespaces(token: &Token, response: &mut Response) {
    let may_read = |name: &str| token.allows(Permission::Read, Some(name));
    match response {
        Response::Namespaces(all) => all.retain(|name, _| may_read(name)),
        Response::Topology(ring) => ring.namespaces.retain(|(name, ..)| may_read(name)),
        _ => {}
    }
}

/// A permission on one namespace, or with `None` on all of them.
struct Right<'a> {
    permission: Permission,
    namespace: Option<&'a str>,
}

/// What a token must allow for this request. `None` if any token will do.
fn required_right(request: &Request) -> Option<Right<'_>> {
    let on_data = if request.is_write() {
        Permission::Write
    } else {
        Permission::Read
    };
    let (permission, namespace): (_, Option<&str>) = match request {
        Request::Key(request) => (on_data, Some(&request.namespace)),
        Request::Transaction(transaction) => (on_data, Some(&transaction.namespace)),
        Request::Wait(wait) => (on_data, Some(&wait.namespace)),
        Request::Feed(feed) => (on_data, Some(&feed.namespace)),
        Request::Query(query) => (on_data, Some(&query.namespace)),
        Request::CreateIndex { namespace, .. } | Request::DropIndex { namespace, .. } => {
            (Permission::Admin, Some(namespace))
        }
        Request::Scan { namespace, .. }
        | Request::Indexes { namespace, .. }
        | Request::ScanByHash { namespace, .. }
        | Request::CountKeys { namespace, .. }
        | Request::Flush { namespace }
        | Request::Batch { namespace, .. } => (on_data, Some(namespace)),
        Request::Namespace { name } => (Permission::Read, Some(name)),
        Request::PutNamespace { name, .. } | Request::DropNamespace { name } => {
            (Permission::Admin, Some(name))
        }
        Request::Insight | Request::Libraries => (Permission::Read, None),
        Request::Change { .. }
        | Request::Tokens
        | Request::StoredTokens
        | Request::RestoreTokens(_)
        | Request::RotateSecret(_)
        | Request::PutLibrary { .. }
        | Request::CreateToken(_)
        | Request::RevokeToken { .. } => (Permission::Admin, None),
        Request::Namespaces
        | Request::Limits
        | Request::Status
        | Request::Topology
        | Request::Check { .. }
        | Request::Metrics => return None,
    };
    Some(Right {
        permission,
        namespace,
    })
}
