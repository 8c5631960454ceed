//! Creating, listing and revoking tokens.

use super::Core;
use crate::Error;
use crate::config::{ClusterConfig, TokenHash};
use crate::protocol::{NewToken, Token};

impl Core {
    pub(super) fn tokens(&self) -> Result<Vec<Token>, Error> {
        Ok(listed(&self.cluster.member()?.config))
    }

    pub(super) async fn create_token(&self, about: Token) -> Result<NewToken, Error> {
        let token = (0..4).fold("rkv_".to_owned(), |text, _| {
            format!("{text}{:016x}", self.cluster.env().random())
        });
        self.decide(|config| config.add_token(TokenHash::of(&token), &about))
            .await?;
        tracing::info!(name = about.name, "a token was created");
        Ok(NewToken { token, about })
    }

    /// Returns those that are left.
    pub(super) async fn revoke_token(&self, name: &str) -> Result<Vec<Token>, Error> {
        let hash = self.cluster.member()?.find_token(name)?;
        let decided = self
            .decide(|config| Ok(_ = config.tokens.remove(&hash)))
            .await?;
        tracing::info!(name, "a token was revoked");
        Ok(listed(&decided))
    }
}

fn listed(config: &ClusterConfig) -> Vec<Token> {
    let mut tokens: Vec<Token> = config
        .tokens
        .values()
        .map(|token| Token::clone(token))
        .collect();
    tokens.sort_by(|a, b| a.name.cmp(&b.name));
    tokens
}
