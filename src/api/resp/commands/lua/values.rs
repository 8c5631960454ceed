//! Converts between Lua's values and those of the Redis protocol, as Redis does.
//!
//! The version is the one that the script has chosen with `redis.setresp`, and not its client's.

use bytes::Bytes;
use mlua::{IntoLua, Lua, Table, Value};

use super::native::as_number;
use crate::api::resp::wire::number::format_double;
use crate::api::resp::wire::{Fault, Outcome, Reply, Version};

/// A table can hold one string, or itself, many times over. So the interpreter's memory limit
/// does not bound a reply, and these two do.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_REPLY_DEPTH: usize = 16;
const MAX_STATUS_BYTES: usize = 512;

pub fn string_array(lua: &Lua, items: &[Bytes]) -> mlua::Result<Table> {
    array(lua, items, |item| {
        lua.create_string(item).map(Value::String)
    })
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
pub fn from_reply(lua: &Lua, reply: Reply, version: Version) -> mlua::Result<Value> {
    let convert = |reply| from_reply(lua, reply, version);
    let array_of = |items: Vec<Reply>| array(lua, items, convert).map(Value::Table);
    let convert_nested = |pairs: Vec<(Reply, Reply)>| {
        let nested = pairs.into_iter().map(<[Reply; 2]>::from).map(Reply::array);
        array_of(nested.collect())
    };
    let is_resp3 = version == Version::Resp3;
    match reply {
        Reply::Integer(number) => Ok(Value::Number(number as f64)),
        Reply::Bulk(bytes) => lua.create_string(bytes).map(Value::String),
        Reply::Large(_) => tagged(
            lua,
            "err",
            Fault::from(crate::protocol::not_for_large_values()).0,
        ),
        Reply::Status(text) => tagged(lua, "ok", text),
        Reply::Error(Fault(text)) => tagged(lua, "err", text),
        Reply::Null | Reply::NullArray if is_resp3 => Ok(Value::Nil),
        Reply::Null | Reply::NullArray => Ok(Value::Boolean(false)),
        Reply::Boolean(is_true) if is_resp3 => Ok(Value::Boolean(is_true)),
        Reply::Boolean(is_true) => convert(is_true.into()),
        Reply::Double(number) if is_resp3 => tagged(lua, "double", number),
        Reply::Double(number) => convert(format_double(number).into()),
        Reply::Set(members) if is_resp3 => {
            let set = lua.create_table()?;
            for member in members {
                set.raw_set(convert(member)?, true)?;
            }
            tagged(lua, "set", set)
        }
        Reply::Map(pairs) | Reply::NestedMap(pairs) if is_resp3 => {
            let map = lua.create_table()?;
            for (name, value) in pairs {
                map.raw_set(convert(name)?, convert(value)?)?;
            }
            tagged(lua, "map", map)
        }
        Reply::Pairs(pairs) if is_resp3 => convert_nested(pairs),
        Reply::NestedMap(pairs) => convert_nested(pairs),
        Reply::Array(items) | Reply::Set(items) | Reply::Push(items) | Reply::Several(items) => {
            array_of(items)
        }
        Reply::Map(pairs) | Reply::Pairs(pairs) => {
            array_of(pairs.into_iter().flat_map(<[Reply; 2]>::from).collect())
        }
    }
}

/// Converts one item at a time, since mlua can hold only some thousands.
fn array<T>(
    lua: &Lua,
    items: impl IntoIterator<Item = T>,
    convert: impl Fn(T) -> mlua::Result<Value>,
) -> mlua::Result<Table> {
    let array = lua.create_table()?;
    for (index, item) in (1..).zip(items) {
        array.raw_set(index, convert(item)?)?;
    }
    Ok(array)
}

/// A table of one field, whose name says which kind of reply it stands for.
pub fn tagged(lua: &Lua, tag: &str, value: impl IntoLua) -> mlua::Result<Value> {
    lua.create_table_from([(tag, value)]).map(Value::Table)
}

/// A script's result, as the reply to its client. The interpreter's limits must have been lifted, so that
/// no read of a table can fail.
pub fn to_reply(value: &Value, version: Version) -> Outcome {
    let mut builder = ReplyBuilder {
        version,
        bytes_left: MAX_REPLY_BYTES,
    };
    builder.value(value, 0)
}

struct ReplyBuilder {
    version: Version,
    bytes_left: usize,
}

impl ReplyBuilder {
    fn value(&mut self, value: &Value, depth: usize) -> Outcome {
        self.spend(
            64 + value.as_string().map_or(0, |text| text.as_bytes().len()),
            depth,
        )?;
        Ok(match value {
            Value::Boolean(is_true) if self.version == Version::Resp3 => Reply::Boolean(*is_true),
            Value::Boolean(true) => Reply::Integer(1),
            Value::String(text) => Bytes::copy_from_slice(&text.as_bytes()).into(),
            Value::Table(table) => self.table(table, depth)?,
            other => as_number(other).map_or(Reply::Null, truncate),
        })
    }

    /// A table is what its tag says, or else an array that ends before its first nil.
    fn table(&mut self, table: &Table, depth: usize) -> Outcome {
        if let Some(text) = status_text(table, "err") {
            self.spend(text.len(), depth)?;
            return Ok(Reply::Error(Fault(text.into())));
        }
        if let Some(text) = status_text(table, "ok") {
            self.spend(text.len(), depth)?;
            return Ok(Reply::Status(text.into()));
        }
        if let Some(number) = as_number(&field(table, "double")) {
            return Ok(Reply::Double(number));
        }

        let mut convert = |value: Value| self.value(&value, depth + 1);
        if let Value::Table(map) = field(table, "map") {
            let pairs = map.pairs().flatten();
            let pairs = pairs.map(|(name, value)| Ok((convert(name)?, convert(value)?)));
            return pairs.collect::<Outcome<_>>().map(Reply::Map);
        }
        if let Value::Table(set) = field(table, "set") {
            let members = set.pairs::<Value, Value>().flatten();
            let members = members.map(|(member, _)| convert(member));
            return members.collect::<Outcome<_>>().map(Reply::Set);
        }
        let items = table.sequence_values().flatten().map(convert);
        items.collect::<Outcome<_>>().map(Reply::Array)
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Outcome<()> {
        if bytes > self.bytes_left || depth > MAX_REPLY_DEPTH {
            return Err(Fault::new("the script's reply is too large or too deep"));
        }
        self.bytes_left -= bytes;
        Ok(())
    }
}

fn field(table: &Table, name: &str) -> Value {
    table.raw_get(name).unwrap_or_default()
}

/// The start of the text in a field `ok` or `err`.
pub fn status_text(table: &Table, name: &str) -> Option<String> {
    Some(excerpt(&field(table, name).as_string()?.as_bytes()))
}

/// As much of a script's text as a message may hold.
pub fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(MAX_STATUS_BYTES)]).into_owned()
}

/// As in Redis on x86, a number that does not fit becomes the lowest integer.
fn truncate(number: f64) -> Reply {
    if number < i64::MAX as f64 {
        Reply::Integer(number as i64)
    } else {
        Reply::Integer(i64::MIN)
    }
}
