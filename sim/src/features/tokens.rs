//! Creating, revoking and using access tokens. A request's key in the history is its token's name.

use ringkv::internal::{Permission, Response, Token};
use ringkv::{Code, Error};

use super::FeatureRequest;

/// The namespace in which tokens are tried. It does not exist, so a request that gets past the
/// check of its rights ends at once, and costs the run nothing.
pub const GUARDED: &str = "guarded";

#[derive(Clone, Debug)]
pub enum TokenRequest {
    Create(Token),
    Revoke,
    /// A request with the token that needs this right: in [`GUARDED`], or for `Admin` everywhere.
    Use(Permission, Target, StoredTokens),
    /// A request without a token.
    UseNone(StoredTokens),
}

/// The key that a request is about, and perhaps a field. One that needs `Admin` is about none.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub key: &'static str,
    pub field: Option<&'static str>,
}

/// The cluster config on a node's disk when a request began. The node has that or a later one.
#[derive(Clone, Debug, Default)]
pub struct StoredTokens {
    pub epoch: u64,
    pub names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenAnswer {
    /// The new token's secret text.
    Created(String),
    Allowed,
    /// The node knows the token, which lacks the right.
    Forbidden,
    /// The node does not know the token, or wants one.
    Unauthorized,
}

impl Target {
    pub const PLAIN: Self = Self {
        key: "k",
        field: None,
    };

    pub fn path(self) -> String {
        let field = self.field.map(|field| format!(":{field}"));
        format!("{GUARDED}/{}{}", self.key, field.unwrap_or_default())
    }

    pub fn is_within_limits_of(self, token: &Token) -> bool {
        let has_field = |family| self.field.is_some_and(|field| field.starts_with(family));
        self.key
            .starts_with(token.prefix.as_deref().unwrap_or_default())
            && (token.families.is_empty() || token.families.iter().any(|it| has_field(it.as_str())))
    }
}

impl FeatureRequest for TokenRequest {
    type Answer = TokenAnswer;

    fn is_write(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Revoke)
    }

    fn interpret(&self, response: Result<Response, Error>) -> Result<TokenAnswer, Error> {
        match response {
            Ok(Response::NewToken(new)) => Ok(TokenAnswer::Created(new.token)),
            Ok(_) => Ok(TokenAnswer::Allowed),
            Err(error) => match error.code {
                Code::UnknownNamespace => Ok(TokenAnswer::Allowed),
                Code::Forbidden => Ok(TokenAnswer::Forbidden),
                Code::Unauthorized => Ok(TokenAnswer::Unauthorized),
                _ => Err(error),
            },
        }
    }
}
