//! Who may use a listener.

use std::net::IpAddr;

use crate::transport::quic::Secret;
use crate::{Code, Error};

/// The rule of one listener.
#[derive(Clone, Debug)]
pub struct Access {
    secret: Secret,
    audience: Audience,
}

/// Whom a listener serves without a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Nobody,
    /// Programs on this machine, which alone can reach a loopback listener.
    Local,
    Anyone,
}

impl Access {
    pub fn new(secret: Secret, listener: IpAddr, allow_anonymous: bool) -> Self {
        let audience = match (allow_anonymous, listener.to_canonical().is_loopback()) {
            (true, _) => Audience::Anyone,
            (false, true) => Audience::Local,
            (false, false) => Audience::Nobody,
        };
        Self { secret, audience }
    }

    pub fn check(&self, token: Option<&str>) -> Result<(), Error> {
        if self.audience != Audience::Nobody || self.is_secret(token) {
            return Ok(());
        }
        let detail = match token {
            Some(_) => "the token is not the cluster secret",
            None => "this listener is not on loopback, so it needs the cluster secret as a token",
        };
        Err(Error::new(Code::Unauthorized, detail))
    }

    pub fn is_secret(&self, token: Option<&str>) -> bool {
        token.is_some_and(|token| self.secret.matches(token))
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }
}
