//! Reads `redis [via NODE] COMMAND; COMMAND... [-> REPLY; REPLY... [or ...]]`.

use super::step::{ExpectedOutcome, Pipeline};
use super::words::{Parsed, Words};
use crate::redis::Family;

/// `via` has been taken off the words already.
pub fn pipeline(via: Option<String>, words: &mut Words) -> Parsed<Pipeline> {
    let expected = expected_replies(words)?;
    let mut commands = Vec::new();
    for command in words.rest().join(" ").split(';') {
        if command.trim().is_empty() {
            return Err("a command is missing".into());
        }
        commands.push(command.split_whitespace().map(String::from).collect());
    }
    Ok(Pipeline {
        via,
        commands,
        expected,
    })
}

/// Reads the `redis=` of a `clients` line.
pub fn families(list: &str) -> Parsed<Vec<Family>> {
    let family = |word| {
        let found = Family::ALL
            .into_iter()
            .find(|family| family.to_string() == word);
        found.ok_or_else(|| {
            let names = Family::ALL.map(|family| family.to_string());
            format!("`{word}` is not one of {}", names.join(", "))
        })
    };
    list.split(',').map(family).collect()
}

/// Unlike the values of a read, the words of a reply keep their order.
fn expected_replies(words: &mut Words) -> Parsed<Option<ExpectedOutcome>> {
    if words.flag("&") {
        if words.split_at("->").is_some() {
            return Err("with `&` no reply is awaited, so `->` could check nothing".into());
        }
        return Ok(Some(ExpectedOutcome::Background));
    }
    let Some(mut replies) = words.split_at("->") else {
        return Ok(None);
    };
    let replies = replies.rest();
    let choices = replies.split(|&word| word == "or");
    let choices = Vec::from_iter(choices.map(|choice| choice.join(" ")));
    if choices.iter().any(String::is_empty) {
        return Err("a reply is missing after `->`".into());
    }
    Ok(Some(ExpectedOutcome::OneOf(choices)))
}
