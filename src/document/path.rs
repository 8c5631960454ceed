//! The part of JSONPath (RFC 9535) that an index takes: names, positions and `[*]`.
//!
//! Its filters and descents are left out, since a path is followed on every write, under a shard's lock.

use serde::{Deserialize, Serialize};

use super::json::{Json, for_each_element};
use crate::{Code, Error};

const MAX_LENGTH: usize = 256;
const MAX_STEPS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Step {
    Member(String),
    Element(usize),
    EveryElement,
}

pub(super) fn parse(path: &str) -> Result<Vec<Step>, Error> {
    let refusal = |cause: &str| {
        let detail = format!(
            "the path {cause}; it must be like $.price, $['unit price'], $.sizes[0] or $.items[*].sku"
        );
        Error::new(Code::BadRequest, detail)
    };
    if path.len() > MAX_LENGTH {
        return Err(refusal(&format!("is over {MAX_LENGTH} bytes")));
    }
    let mut rest = path
        .strip_prefix('$')
        .ok_or_else(|| refusal("does not begin with $"))?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) =
            next_step(rest).ok_or_else(|| refusal(&format!("cannot be read at {rest:?}")))?;
        steps.push(step);
        rest = after;
    }
    if steps.len() > MAX_STEPS {
        return Err(refusal(&format!("has over {MAX_STEPS} steps")));
    }
    Ok(steps)
}

/// Visits what the steps lead to. An array stands for each of its elements, unless a step is about arrays. Where
/// the JSON has another shape than the path, it visits `Invalid`.
pub(super) fn follow(json: &Json, steps: &[Step], visit: &mut dyn FnMut(&Json)) {
    match (json, steps) {
        (Json::Array(array), [Step::EveryElement, rest @ ..]) => {
            for_each_element(array, |_, element| follow(&Json::of(element), rest, visit));
        }
        (Json::Array(array), [Step::Element(wanted), rest @ ..]) => {
            for_each_element(array, |position, element| {
                if position == *wanted {
                    follow(&Json::of(element), rest, visit);
                }
            });
        }
        (Json::Array(array), _) => for_each_element(array, |_, element| match Json::of(element) {
            // Arrays may be nested deeper than the stack.
            Json::Array(_) => visit(&Json::Invalid),
            element => follow(&element, steps, visit),
        }),
        (Json::Null, _) => {}
        (_, []) => visit(json),
        (Json::Object(members), [Step::Member(name), rest @ ..]) => {
            if let Some(member) = members.get(name) {
                follow(&Json::of(member), rest, visit);
            }
        }
        _ => visit(&Json::Invalid),
    }
}

fn next_step(path: &str) -> Option<(Step, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c) || !c.is_ascii();
        let is_name = !name.is_empty() && name.chars().all(is_plain);
        return is_name.then(|| (Step::Member(name.into()), rest));
    }

    let rest = path.strip_prefix('[')?;
    if let Some(quote) = rest.chars().next().filter(|c| ['\'', '"'].contains(c)) {
        let (name, rest) = rest[1..].split_once(quote)?;
        let rest = rest.strip_prefix(']').filter(|_| !name.contains('\\'))?;
        return Some((Step::Member(name.into()), rest));
    }
    match rest.split_once(']')? {
        ("*", rest) => Some((Step::EveryElement, rest)),
        (position, rest) => Some((Step::Element(position.parse().ok()?), rest)),
    }
}
