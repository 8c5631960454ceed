//! Histories of one token, which may only read.

use ringkv::Error;
use ringkv::internal::{Permission, Token};

use super::{broken, next_entry, not_applied};
use crate::features::TokenAnswer::{self, Allowed, Created, Forbidden, Unauthorized};
use crate::features::TokenRequest::{self, Create, Revoke, Use, UseNone};
use crate::features::{StoredTokens, Target};
use crate::history::{Era, History};
use crate::violation::Promise;

const WRONG: Option<Promise> = Some(Promise::Tokens);

fn add(history: &mut History, request: TokenRequest, answer: Result<TokenAnswer, Error>) {
    let entry = next_entry(history, "t", request, answer);
    history.tokens.push(entry);
}

fn config(epoch: u64, names: &[&str]) -> StoredTokens {
    let names = names.iter().map(|&name| name.into()).collect();
    StoredTokens { epoch, names }
}

/// The token was created, and has been used on a node with the config of epoch 2.
fn in_use() -> History {
    let mut history = History::default();
    let token = Token::new("t".into(), Permission::Read, Vec::new());
    add(&mut history, Create(token), Ok(Created(String::new())));
    add(
        &mut history,
        Use(Permission::Read, Target::PLAIN, config(2, &["t"])),
        Ok(Allowed),
    );
    history
}

#[test]
fn a_node_that_has_the_token_goes_by_its_rights() {
    let stored = || config(2, &["t"]);
    for (request, right) in [
        (Use(Permission::Read, Target::PLAIN, stored()), Allowed),
        (Use(Permission::Write, Target::PLAIN, stored()), Forbidden),
        (UseNone(stored()), Unauthorized),
    ] {
        for answer in [Allowed, Forbidden, Unauthorized] {
            let mut history = in_use();
            add(&mut history, request.clone(), Ok(answer.clone()));
            assert_eq!(
                broken(&history).is_none(),
                answer == right,
                "{request:?} {answer:?}"
            );
        }
    }
}

#[test]
fn a_revoked_token_works_only_on_a_node_that_is_behind() {
    let verdict = |stored, has_converged: bool| {
        let mut history = in_use();
        add(&mut history, Revoke, Ok(Allowed));
        add(
            &mut history,
            Use(Permission::Read, Target::PLAIN, config(3, &[])),
            Ok(Unauthorized),
        );
        history.eras.extend(has_converged.then(Era::default));
        add(
            &mut history,
            Use(Permission::Read, Target::PLAIN, stored),
            Ok(Allowed),
        );
        broken(&history)
    };
    assert_eq!(verdict(config(2, &["t"]), false), None);
    assert_eq!(verdict(config(2, &["t"]), true), WRONG);
    assert_eq!(verdict(config(3, &[]), false), WRONG);
    assert_eq!(verdict(config(4, &["t"]), false), WRONG);
}

#[test]
fn a_revocation_that_was_not_applied_leaves_the_token() {
    let mut history = in_use();
    add(&mut history, Revoke, Err(not_applied()));
    add(
        &mut history,
        Use(Permission::Read, Target::PLAIN, config(3, &[])),
        Ok(Unauthorized),
    );
    assert_eq!(broken(&history), WRONG);
}

#[test]
fn a_limited_token_reaches_only_its_keys_and_fields() {
    for (key, field, right) in [
        ("mine", Some("ab"), Allowed),
        ("mine", Some("b"), Forbidden),
        ("mine", None, Forbidden),
        ("other", Some("ab"), Forbidden),
    ] {
        for answer in [Allowed, Forbidden] {
            let token = Token {
                prefix: Some("m".into()),
                families: vec!["a".into()],
                ..Token::new("t".into(), Permission::Read, Vec::new())
            };
            let mut history = History::default();
            add(&mut history, Create(token), Ok(Created(String::new())));
            let request = Use(Permission::Read, Target { key, field }, config(2, &["t"]));
            add(&mut history, request, Ok(answer.clone()));
            assert_eq!(
                broken(&history).is_none(),
                answer == right,
                "{key} {field:?}"
            );
        }
    }
}
