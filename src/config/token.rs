//! Tokens, as the cluster config keeps them: by their hashes alone.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{ClusterConfig, check_label};
use crate::protocol::Token;
use crate::{Code, Error};

const MAX_TOKENS: usize = 1024;
const MAX_NAMESPACES: usize = 128;

/// A token is 256 random bits, so a fast hash is enough to hide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(text: &str) -> Self {
        Self(
            digest(&SHA256, text.as_bytes())
                .as_ref()
                .try_into()
                .expect("SHA-256 has 32 bytes"),
        )
    }
}

impl ClusterConfig {
    pub fn add_token(&mut self, hash: TokenHash, token: &Token) -> Result<(), Error> {
        check_label("the name of a token", &token.name)?;
        token
            .namespaces
            .iter()
            .try_for_each(|name| check_label("the name of a namespace", name))?;
        let fault = if self
            .tokens
            .iter()
            .any(|(other, known)| known.name == token.name && *other != hash)
        {
            format!("a token is named {} already", token.name)
        } else if self.tokens.len() >= MAX_TOKENS || token.namespaces.len() > MAX_NAMESPACES {
            format!(
                "a cluster has at most {MAX_TOKENS} tokens, each for up to {MAX_NAMESPACES} namespaces"
            )
        } else {
            self.tokens.insert(hash, Arc::new(token.clone()));
            return Ok(());
        };
        Err(Error::new(Code::Refused, fault))
    }

    pub fn find_token(&self, name: &str) -> Result<TokenHash, Error> {
        // The name is not repeated, since it may be the token itself by mistake.
        let found = self.tokens.iter().find(|(_, token)| token.name == name);
        found
            .map(|(hash, _)| *hash)
            .ok_or_else(|| Error::new(Code::UnknownToken, "no token has that name"))
    }
}
