//! Who may do what. Every protocol sends its requests through here.

use std::net::IpAddr;
use std::sync::Arc;

use super::Service;
use crate::config::TokenHash;
use crate::protocol::{Permission, Request, Response, Token};
use crate::quic::Secret;
use crate::{Code, Error};

/// One listener's way to the node.
#[derive(Clone)]
pub struct Access {
    pub service: Arc<dyn Service>,
    secret: Secret,
    audience: Audience,
}

/// Whom a listener serves without a token, as long as the cluster has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Nobody,
    /// Programs on this machine, which alone can reach a loopback listener.
    Local,
    Anyone,
}

/// What a client has shown. It is looked up anew for each request, so a revocation reaches open connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Anonymous,
    SecretHolder,
    Bearer(TokenHash),
}

impl Access {
    pub fn new(
        service: Arc<dyn Service>,
        secret: Secret,
        listener: IpAddr,
        allow_anonymous: bool,
    ) -> Self {
        let audience = match (allow_anonymous, listener.to_canonical().is_loopback()) {
            (true, _) => Audience::Anyone,
            (false, true) => Audience::Local,
            (false, false) => Audience::Nobody,
        };
        Self {
            service,
            secret,
            audience,
        }
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }

    pub fn identify(&self, token: Option<&str>) -> Caller {
        match token {
            None | Some("") => Caller::Anonymous,
            Some(token) if self.secret.matches(token) => Caller::SecretHolder,
            Some(token) => Caller::Bearer(TokenHash::of(token)),
        }
    }

    /// The token that limits the caller, if any does.
    pub fn admit(&self, caller: Caller) -> Result<Option<Arc<Token>>, Error> {
        let detail = match (caller, self.service.config()) {
            (Caller::SecretHolder, _) => return Ok(None),
            (Caller::Bearer(_), Err(error)) => {
                return Err(Error::new(
                    error.code,
                    "this node is in no cluster, and knows no tokens",
                ));
            }
            (Caller::Bearer(hash), Ok(config)) => match config.tokens.get(&hash) {
                Some(token) => return Ok(Some(token.clone())),
                None => "the token is neither the cluster secret nor one that the cluster knows",
            },
            (Caller::Anonymous, Ok(config)) if !config.tokens.is_empty() => {
                "the cluster has tokens, so a request needs one"
            }
            _ if self.audience == Audience::Nobody => {
                "this listener is not on loopback, so it needs a token or the cluster secret"
            }
            _ => return Ok(None),
        };
        Err(Error::new(Code::Unauthorized, detail))
    }

    pub async fn call(&self, caller: Caller, request: Request) -> Result<Response, Error> {
        let Some(token) = self.admit(caller)? else {
            return self.service.call(request).await;
        };
        if let Some((level, namespace)) =
            needs(&request).filter(|&(level, namespace)| !token.allows(level, namespace))
        {
            let on = namespace.map_or("all namespaces".into(), |name| {
                format!("namespace {:.64}", name.escape_debug().to_string())
            });
            let level = format!("{level:?}").to_lowercase();
            return Err(Error::new(
                Code::Forbidden,
                format!("the token {} has no {level} access to {on}", token.name),
            ));
        }
        let mut response = self.service.call(request).await?;
        match &mut response {
            Response::Namespaces(all) => {
                all.retain(|name, _| token.allows(Permission::Read, Some(name)))
            }
            Response::Topology(ring) => ring
                .namespaces
                .retain(|(name, ..)| token.allows(Permission::Read, Some(name))),
            _ => {}
        }
        Ok(response)
    }
}

/// The level, and the one namespace on which it is enough. `None` if any token will do.
fn needs(request: &Request) -> Option<(Permission, Option<&str>)> {
    let on_data = if request.is_write() {
        Permission::Write
    } else {
        Permission::Read
    };
    Some(match request {
        Request::Key(request) => (on_data, Some(&request.namespace)),
        Request::Scan { namespace, .. }
        | Request::ScanByHash { namespace, .. }
        | Request::Batch { namespace, .. } => (on_data, Some(namespace)),
        Request::Namespace { name } => (Permission::Read, Some(name)),
        Request::PutNamespace { name, .. } | Request::DropNamespace { name } => {
            (Permission::Admin, Some(name))
        }
        Request::Insight => (Permission::Read, None),
        Request::Change { .. }
        | Request::Tokens
        | Request::PutLibrary { .. }
        | Request::CreateToken(_)
        | Request::RevokeToken { .. } => (Permission::Admin, None),
        Request::Namespaces
        | Request::Status
        | Request::Topology
        | Request::Check { .. }
        | Request::Metrics => return None,
    })
}
