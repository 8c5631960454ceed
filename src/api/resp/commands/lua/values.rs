//! Converts between Lua's values and errors and those of the Redis protocol, as Redis does.

use bytes::Bytes;
use mlua::{Lua, Table, Value};

use crate::api::resp::wire::number::format_double;
use crate::api::resp::wire::{Fault, Outcome, Reply};

/// A table can hold one string, or itself, many times over. So the interpreter's memory limit
/// does not bound a reply, and these two do.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_DEPTH: usize = 16;
const MAX_STATUS_BYTES: usize = 512;

pub fn string_array(lua: &Lua, items: &[Bytes]) -> mlua::Result<Table> {
    let strings = items.iter().map(|item| lua.create_string(item));
    lua.create_sequence_from(strings.collect::<mlua::Result<Vec<_>>>()?)
}

/// An argument of `redis.call`, as a word of a command.
pub fn to_word(value: &Value) -> Outcome<Bytes> {
    match value {
        Value::String(text) => Ok(Bytes::copy_from_slice(&text.as_bytes())),
        Value::Integer(number) => Ok(number.to_string().into()),
        Value::Number(number) => Ok(format_double(*number).into()),
        _ => Err(Fault::new("Command arguments must be strings or integers")),
    }
}

/// A command's reply, as the result of `redis.call`.
pub fn from_reply(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Integer(number) => Value::Number(number as f64),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Status(text) => Value::Table(lua.create_table_from([("ok", text)])?),
        Reply::Error(Fault(text)) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Array(items) => {
            let values = items.into_iter().map(|item| from_reply(lua, item));
            let values = values.collect::<mlua::Result<Vec<_>>>()?;
            Value::Table(lua.create_sequence_from(values)?)
        }
        _ => Value::Boolean(false),
    })
}

/// A script's result, as the reply to its client.
pub fn to_reply(value: &Value) -> Outcome {
    let mut bytes_left = MAX_REPLY_BYTES;
    to_bounded_reply(value, 0, &mut bytes_left)
}

fn to_bounded_reply(value: &Value, depth: usize, bytes_left: &mut usize) -> Outcome {
    let size = 64 + value.as_string().map_or(0, |text| text.as_bytes().len());
    if size > *bytes_left || depth > MAX_REPLY_DEPTH {
        return Err(Fault::new("the script's reply is too large or too deep"));
    }
    *bytes_left -= size;

    Ok(match value {
        Value::Boolean(true) => Reply::Integer(1),
        Value::Integer(number) => truncate(*number as f64),
        Value::Number(number) => truncate(*number),
        Value::String(text) => Bytes::copy_from_slice(&text.as_bytes()).into(),
        Value::Table(table) => table_to_reply(table, depth, bytes_left)?,
        _ => Reply::Null,
    })
}

/// A table is an error, a status, or an array that ends before its first nil.
fn table_to_reply(table: &Table, depth: usize, bytes_left: &mut usize) -> Outcome {
    if let Some(text) = status_text(table, "err") {
        return Ok(Reply::Error(Fault(text.into())));
    }
    if let Some(text) = status_text(table, "ok") {
        return Ok(Reply::Status(text.into()));
    }

    let mut items = Vec::new();
    while let Ok(item) = table.raw_get::<Value>(items.len() + 1)
        && !item.is_nil()
    {
        items.push(to_bounded_reply(&item, depth + 1, bytes_left)?);
    }
    Ok(Reply::Array(items))
}

fn status_text(table: &Table, field: &str) -> Option<String> {
    let value = table.raw_get::<Value>(field).ok()?;
    let text = value.as_string()?.as_bytes();
    let start = &text[..text.len().min(MAX_STATUS_BYTES)];
    Some(String::from_utf8_lossy(start).into_owned())
}

/// As in Redis on x86, a number that does not fit becomes the lowest integer.
fn truncate(number: f64) -> Reply {
    if number < i64::MAX as f64 {
        Reply::Integer(number as i64)
    } else {
        Reply::Integer(i64::MIN)
    }
}

/// Passes on a [`Fault`] that was raised inside the script. Of any other error, gives the first
/// line.
pub fn to_fault(error: mlua::Error) -> Fault {
    if let Some(fault) = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<Fault>())
    {
        return fault.clone();
    }
    let text = error.to_string();
    let first_line = text.lines().next().unwrap_or_default();
    Fault::new(format_args!("the script failed: {first_line:.500}"))
}
