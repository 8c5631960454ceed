//! The functions of the `string` library that take a pattern.

use mlua::{Function, IntoLuaMulti, MultiValue, Table, Value, Variadic};

use super::limits::Buffer;
use super::native::{Call, Natives, Raised, Returned, type_name};
use super::pattern::{Capture, Caret, Match, Pattern};

const SPECIAL_BYTES: &[u8] = b"^$*+?.([%-";

/// `for_prelude` gets the functions that `prelude.lua` builds on.
pub fn install(natives: &Natives, for_prelude: &Table) -> mlua::Result<()> {
    let string: Table = natives.lua.globals().raw_get("string")?;
    string.raw_set("dump", Value::Nil)?;
    natives.add(&string, "find", find)?;
    natives.add(&string, "match", first_match)?;
    natives.add(for_prelude, "gmatch", next_match)?;
    natives.add(for_prelude, "gsub", substitute)
}

fn find(call: &Call) -> Returned<MultiValue> {
    let subject = call.string(1)?;
    let subject = subject.as_bytes();
    let pattern = call.string(2)?;
    let pattern = pattern.as_bytes();
    let start = start_position(call, &subject)?;
    let is_plain = !matches!(call.value(4)?, Value::Nil | Value::Boolean(false))
        || !pattern.iter().any(|byte| SPECIAL_BYTES.contains(byte));

    let found = if is_plain {
        memchr::memmem::find(&subject[start..], &pattern).map(|offset| Match {
            whole: start + offset..start + offset + pattern.len(),
            captures: Vec::new(),
        })
    } else {
        compile(call, Caret::Anchor)?.find(&subject, start, call.limits)?
    };
    match found {
        Some(found) => with_bounds(call, &found, values_of(call, &subject, &found.captures)?),
        None => Ok(Value::Nil.into_lua_multi(call.lua)?),
    }
}

/// `string.match`.
fn first_match(call: &Call) -> Returned<Variadic<Value>> {
    let subject = call.string(1)?;
    let subject = subject.as_bytes();
    let start = start_position(call, &subject)?;
    match compile(call, Caret::Anchor)?.find(&subject, start, call.limits)? {
        Some(found) => values_of(call, &subject, &captures_or_whole(&found)),
        None => Ok(vec![Value::Nil].into()),
    }
}

/// One step of `string.gmatch`: the bounds and the captures of the next match, or nothing.
fn next_match(call: &Call) -> Returned<MultiValue> {
    let subject = call.string(1)?;
    let subject = subject.as_bytes();
    let start = call.integer(3)? as usize - 1;
    let Some(found) = compile(call, Caret::Literal)?.find(&subject, start, call.limits)? else {
        return Ok(MultiValue::new());
    };
    let captures = values_of(call, &subject, &captures_or_whole(&found))?;
    with_bounds(call, &found, captures)
}

/// `string.gsub`.
fn substitute(call: &Call) -> Returned<(mlua::String, i64)> {
    let subject = call.string(1)?;
    let subject = subject.as_bytes();
    let pattern = compile(call, Caret::Anchor)?;
    let _room = call.limits.reserve(pattern.bytes())?;
    let replacement = match call.value(3)? {
        Value::Function(callback) => Replacement::Callback(callback),
        _ => Replacement::Template(call.string(3)?),
    };
    let mut limit = call.integer_or(4, i64::MAX)?;
    if pattern.is_anchored() {
        limit = limit.min(1);
    }

    let mut result = call.limits.buffer();
    let mut count = 0;
    let mut copied = 0;
    let mut start = 0;
    while count < limit
        && let Some(found) = pattern.find(&subject, start, call.limits)?
    {
        result.push(&subject[copied..found.whole.start])?;
        match &replacement {
            Replacement::Template(template) => {
                expand(&template.as_bytes(), &subject, &found, &mut result)?;
            }
            Replacement::Callback(callback) => {
                call_back(call, callback, &subject, &found, &mut result)?;
            }
        }
        count += 1;
        copied = found.whole.end;
        start = found.whole.end + usize::from(found.whole.is_empty());
    }
    result.push(&subject[copied..])?;
    Ok((call.lua.create_string(result.bytes())?, count))
}

enum Replacement {
    Template(mlua::String),
    /// It returns as `pcall` does.
    Callback(Function),
}

/// In a template, `%0` is the whole match and `%1` its first capture.
fn expand(template: &[u8], subject: &[u8], found: &Match, result: &mut Buffer) -> Returned<()> {
    let captures = captures_or_whole(found);
    let mut rest = template;
    while let Some(escape) = memchr::memchr(b'%', rest) {
        result.push(&rest[..escape])?;
        match rest.get(escape + 1).unwrap_or(&0) {
            b'0' => result.push(&subject[found.whole.clone()])?,
            digit @ b'1'..=b'9' => match captures.get(usize::from(digit - b'1')) {
                Some(Capture::Text(range)) => result.push(&subject[range.clone()])?,
                Some(Capture::Position(at)) => result.push((at + 1).to_string().as_bytes())?,
                None => return Err(Raised::new("invalid capture index")),
            },
            other => result.push(&[*other])?,
        }
        rest = rest.get(escape + 2..).unwrap_or_default();
    }
    Ok(result.push(rest)?)
}

fn call_back(
    call: &Call,
    callback: &Function,
    subject: &[u8],
    found: &Match,
    result: &mut Buffer,
) -> Returned<()> {
    let captures = values_of(call, subject, &captures_or_whole(found))?;
    match callback.call::<(bool, Value)>(captures)? {
        (false, raised) => Err(Raised::Value(raised)),
        (true, Value::Nil | Value::Boolean(false)) => {
            Ok(result.push(&subject[found.whole.clone()])?)
        }
        (true, value) => {
            let kind = type_name(&value);
            let invalid = || Raised::new(format_args!("invalid replacement value (a {kind})"));
            let text = call.lua.coerce_string(value)?.ok_or_else(invalid)?;
            Ok(result.push(&text.as_bytes())?)
        }
    }
}

/// The pattern is the second argument of all of these functions.
fn compile(call: &Call, caret: Caret) -> Returned<Pattern> {
    Pattern::compile(&call.string(2)?.as_bytes(), caret).map_err(Raised::new)
}

/// The third argument counts from 1, or if it is negative from the end.
fn start_position(call: &Call, subject: &[u8]) -> Returned<usize> {
    let length = subject.len() as i64;
    let start = match call.integer_or(3, 1)? {
        from_end @ ..0 => length + from_end,
        from_start => from_start - 1,
    };
    Ok(start.clamp(0, length) as usize)
}

fn captures_or_whole(found: &Match) -> Vec<Capture> {
    if found.captures.is_empty() {
        vec![Capture::Text(found.whole.clone())]
    } else {
        found.captures.clone()
    }
}

fn values_of(call: &Call, subject: &[u8], captures: &[Capture]) -> Returned<Variadic<Value>> {
    let value = |capture: &Capture| match capture {
        Capture::Text(range) => Ok(Value::String(
            call.lua.create_string(&subject[range.clone()])?,
        )),
        Capture::Position(at) => Ok(Value::Integer(*at as i64 + 1)),
    };
    captures.iter().map(value).collect()
}

fn with_bounds(call: &Call, found: &Match, captures: Variadic<Value>) -> Returned<MultiValue> {
    Ok((found.whole.start + 1, found.whole.end, captures).into_lua_multi(call.lua)?)
}
