//! The edit that adds an access token.

use std::sync::Arc;

use crate::config::{ClusterConfig, TokenHash, check_label};
use crate::protocol::{Permission, Token};
use crate::{Code, Error};

const MAX_TOKENS: usize = 1024;
const MAX_NAMESPACES_PER_TOKEN: usize = 128;
const MAX_FAMILIES: usize = 16;
const MAX_PREFIX: usize = 128;

impl ClusterConfig {
    pub fn add_token(&mut self, hash: TokenHash, token: &Token) -> Result<(), Error> {
        check_label("the name of a token", &token.name)?;
        for namespace in &token.namespaces {
            check_label("the name of a namespace", namespace)?;
        }
        self.check_limits(token)?;

        // An edit that is run again may find its own token, which must not count against it.
        if self.tokens.contains_key(&hash) {
            return Ok(());
        }
        if self.tokens.values().any(|other| other.name == token.name) {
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

    fn check_limits(&self, token: &Token) -> Result<(), Error> {
        if !token.is_limited() {
            return Ok(());
        }
        if self.level.is_first() {
            let detail = "a token with a prefix or families needs level 2";
            return Err(Error::new(Code::Refused, detail));
        }
        // An empty one is likelier an unset variable than a wish to allow everything.
        let is_valid = |text: &String| {
            (1..=MAX_PREFIX).contains(&text.len()) && !text.contains(char::is_control)
        };
        let detail = if token.access == Permission::Admin {
            "an admin's token cannot have a prefix or families".into()
        } else if token.families.len() > MAX_FAMILIES {
            format!("a token has at most {MAX_FAMILIES} families")
        } else if !token.prefix.iter().chain(&token.families).all(is_valid) {
            format!("a prefix or family has 1 to {MAX_PREFIX} bytes, and no control characters")
        } else {
            return Ok(());
        };
        Err(Error::new(Code::BadRequest, detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Member, MemberState};
    use crate::ring::{ClusterId, NodeId};

    #[test]
    fn the_edit_that_made_the_last_token_can_be_run_again() {
        let founder = Member {
            name: "n1".into(),
            zone: None,
            weight: 1,
            address: "n1:7400".into(),
            state: MemberState::Active,
            region: None,
        };
        let mut config = ClusterConfig::bootstrap(ClusterId(1), NodeId(1), founder, 8, 1);
        let mut add = |number: usize| {
            let token = Token::new(format!("t{number}"), Permission::Read, Vec::new());
            config.add_token(TokenHash::of(&token.name), &token)
        };
        (1..=MAX_TOKENS).try_for_each(&mut add).unwrap();
        assert_eq!(add(MAX_TOKENS), Ok(()));
        assert_eq!(add(MAX_TOKENS + 1).unwrap_err().code, Code::Refused);
    }
}
