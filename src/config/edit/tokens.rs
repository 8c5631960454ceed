//! The edit that adds an access token.

use std::sync::Arc;

use crate::config::{ClusterConfig, TokenHash, check_label};
use crate::protocol::Token;
use crate::{Code, Error};

const MAX_TOKENS: usize = 1024;
const MAX_NAMESPACES_PER_TOKEN: usize = 128;

impl ClusterConfig {
    pub fn add_token(&mut self, hash: TokenHash, token: &Token) -> Result<(), Error> {
        check_label("the name of a token", &token.name)?;
        for namespace in &token.namespaces {
            check_label("the name of a namespace", namespace)?;
        }

        // The same hash under this name is no conflict: a retried edit may find its own token.
        let mut tokens = self.tokens.iter();
        if tokens.any(|(other_hash, other)| other.name == token.name && *other_hash != hash) {
            let detail = format!("a token is named {} already", token.name);
            return Err(Error::new(Code::Refused, detail));
        }
        if self.tokens.len() >= MAX_TOKENS || token.namespaces.len() > MAX_NAMESPACES_PER_TOKEN {
            let detail = format!(
                "a cluster has at most {MAX_TOKENS} tokens, \
                 each for up to {MAX_NAMESPACES_PER_TOKEN} namespaces"
            );
            return Err(Error::new(Code::Refused, detail));
        }
        self.tokens.insert(hash, Arc::new(token.clone()));
        Ok(())
    }
}
