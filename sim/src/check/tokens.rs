//! The checker of access tokens.
//!
//! A node that is cut off rightly goes by an old cluster config. So each request is judged by the
//! config on its node's disk: the node has that one, or a later one. A token is in the configs from
//! its creation to its revocation, and in no others. After a convergence, every node must know of
//! the changes that were acknowledged before it.

use ringkv::internal::{Permission, Token};

use super::logs::by_key;
use super::quorum::QuorumRules;
use crate::features::{FeatureRequest, GUARDED, StoredTokens, TokenAnswer, TokenRequest};
use crate::history::{Logged, Op};
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};

type Entry = Logged<TokenRequest>;

const LIVE: &str = "token that is live";
const REVOKED: &str = "token that is revoked";
const MISSING: &str = "token that is missing";

/// What a node may take a token for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Live,
    Revoked,
    /// Its creation or revocation may or may not have reached the node.
    Changing,
}

struct Tokens<'a>(&'a [Entry]);

pub fn judge(rules: QuorumRules, tally: &mut Tally) -> Verdict {
    tally.expect([LIVE, REVOKED, MISSING]);
    let log = &rules.history.tokens;
    by_key(log)?;

    let tokens = Tokens(log);
    for (number, entry) in log.iter().enumerate() {
        let (Some(answer), Some(stored)) = (&entry.answer, stored_by(entry)) else {
            continue;
        };
        let op = &entry.op;
        let (kind, expected) = tokens.expected(entry, stored);
        // With a majority of the members, the cluster loses the configs that only they had.
        let mut eras = rules.history.eras[..=op.ended.era].iter();
        if eras.any(|era| 2 * era.lost.len() >= op.began.replicas.max(2)) {
            tally.count(kind, Some(Excuse::DestroyedDisks));
            continue;
        }

        let fault = tokens.check_stored(op, stored).or_else(|| {
            (!expected.contains(answer)).then(|| format!("got {answer:?} for a {kind}"))
        });
        if let Some(fault) = fault {
            return Err(Promise::Tokens.broken_at(&op.key, format!("@{number} {fault}")));
        }
        tally.count(kind, (expected.len() > 1).then_some(Excuse::ChangeUnderWay));
    }
    Ok(())
}

impl Tokens<'_> {
    /// The kind of the request, and the answers that it may get.
    fn expected(&self, entry: &Entry, stored: &StoredTokens) -> (&'static str, Vec<TokenAnswer>) {
        use TokenAnswer::{Allowed, Forbidden, Unauthorized};
        let op = &entry.op;
        let status = |token: &Token| self.status(&token.name, op, stored);

        let TokenRequest::Use(right, target, _) = entry.request else {
            let statuses: Vec<_> = self.created(op).map(status).collect();
            let answers = if statuses.contains(&Status::Live) {
                vec![Unauthorized]
            } else if statuses.contains(&Status::Changing) {
                vec![Allowed, Unauthorized]
            } else {
                vec![Allowed]
            };
            return (MISSING, answers);
        };

        let Some(token) = self.created(op).find(|token| token.name == op.key) else {
            return (REVOKED, vec![Unauthorized]);
        };
        let is_in_scope = token.namespaces.is_empty()
            || (right != Permission::Admin && token.namespaces == [GUARDED]);
        let is_within_limits = !token.is_limited()
            || (right != Permission::Admin && target.is_within_limits_of(token));
        let if_live = if is_in_scope && is_within_limits && right <= token.access {
            Allowed
        } else {
            Forbidden
        };
        match status(token) {
            Status::Live => (LIVE, vec![if_live]),
            Status::Changing => (LIVE, vec![if_live, Unauthorized]),
            Status::Revoked => (REVOKED, vec![Unauthorized]),
        }
    }

    fn status(&self, name: &str, op: &Op, stored: &StoredTokens) -> Status {
        let is_known_everywhere = |change: &Entry| {
            change.answer.is_some() && change.op.ended.era < op.began.era && op.began.calm.is_some()
        };
        let (revocations, creations): (Vec<_>, Vec<_>) = self
            .changes(op)
            .filter(|change| change.op.key == name)
            .partition(|change| matches!(change.request, TokenRequest::Revoke));

        if revocations.is_empty() {
            let is_stored = stored.names.iter().any(|stored| stored == name);
            if is_stored || creations.into_iter().any(is_known_everywhere) {
                return Status::Live;
            }
        } else if self.is_gone_by(name, stored.epoch)
            || revocations.into_iter().any(is_known_everywhere)
        {
            return Status::Revoked;
        }
        Status::Changing
    }

    /// What is wrong with the tokens on the node's disk, if anything.
    fn check_stored(&self, op: &Op, stored: &StoredTokens) -> Option<String> {
        for name in &stored.names {
            if !self.created(op).any(|token| token.name == *name) {
                return Some(format!("met a config with {name}, which was not created"));
            }
            if self.is_gone_by(name, stored.epoch) {
                return Some(format!(
                    "met a config with {name}, which an earlier one had dropped"
                ));
            }
        }
        let is_revoked = |name: &str| {
            self.changes(op).any(|change| {
                change.op.key == name && matches!(change.request, TokenRequest::Revoke)
            })
        };
        let lost = self
            .created(op)
            .find(|token| !is_revoked(&token.name) && self.is_gone_by(&token.name, stored.epoch))?;
        Some(format!(
            "met a config without {}, which nobody revoked",
            lost.name
        ))
    }

    /// Whether some config had the token, and a later one up to this epoch did not.
    fn is_gone_by(&self, name: &str, epoch: u64) -> bool {
        let has_token = |config: &&StoredTokens| config.names.iter().any(|stored| stored == name);
        let mut configs = self.0.iter().filter_map(stored_by);
        let first = configs
            .clone()
            .filter(has_token)
            .map(|config| config.epoch)
            .min();
        first.is_some_and(|first| {
            configs.any(|config| (first..=epoch).contains(&config.epoch) && !has_token(&config))
        })
    }

    /// The tokens that may have been created before the request ended.
    fn created(&self, op: &Op) -> impl Iterator<Item = &Token> {
        self.changes(op).filter_map(|change| match &change.request {
            TokenRequest::Create(token) => Some(token),
            _ => None,
        })
    }

    /// The creations and revocations that may have happened before the request ended.
    fn changes(&self, op: &Op) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| {
            entry.request.is_write()
                && entry.op.may_have_happened()
                && entry.op.began.tick < op.ended.tick
        })
    }
}

fn stored_by(entry: &Entry) -> Option<&StoredTokens> {
    match &entry.request {
        TokenRequest::Use(_, _, stored) | TokenRequest::UseNone(stored) => Some(stored),
        _ => None,
    }
}
