//! Loads a library, which is a script that registers functions.

use mlua::{Function, Lua, Table, Value};

use super::flags::Writes;
use super::sandbox::{Sandbox, failure};
use super::values::excerpt;
use crate::api::resp::wire::{Fault, Outcome};

pub struct Library {
    /// By name. Each is a table with the fields `callback` and `flags`.
    functions: Table,
}

pub struct Registered {
    pub callback: Function,
    pub writes: Writes,
}

impl Library {
    pub fn load(sandbox: &Sandbox, source: &[u8]) -> Outcome<Self> {
        let functions = offer_registration(&sandbox.lua).map_err(failure)?;
        sandbox.call(&sandbox.compile(source)?, ())?;
        Ok(Self { functions })
    }

    pub fn function(&self, name: &str) -> Outcome<Registered> {
        let entry: Table = self.functions.raw_get(name).map_err(failure)?;
        let flags: Value = entry.raw_get("flags").map_err(failure)?;
        let names = flags
            .as_table()
            .into_iter()
            .flat_map(Table::sequence_values::<mlua::String>);
        let names = names.flatten().map(|name| excerpt(&name.as_bytes()));
        Ok(Registered {
            callback: entry.raw_get("callback").map_err(failure)?,
            writes: Writes::of_flags(names),
        })
    }
}

/// The names of the functions that a library registers, in order.
pub fn function_names(source: &[u8]) -> Outcome<Vec<String>> {
    let sandbox = Sandbox::without_server()?;
    let library = Library::load(&sandbox, source)?;
    let mut names = Vec::new();
    for entry in library.functions.pairs::<String, Value>() {
        let (name, _) = entry.map_err(failure)?;
        names.push(name);
    }

    if names.is_empty() {
        return Err(Fault::new("No functions registered"));
    }
    names.sort();
    Ok(names)
}

/// Adds `redis.register_function`, and returns the table that it fills.
fn offer_registration(lua: &Lua) -> mlua::Result<Table> {
    let functions = lua.create_table()?;
    let registered = functions.clone();
    // It takes a name and a callback, or one table with both.
    let register = move |lua: &Lua, (first, second): (Value, Value)| {
        let (name, callback, flags) = match first {
            Value::Table(named) => (
                named.get("function_name")?,
                named.get("callback")?,
                named.get("flags")?,
            ),
            name => (name, second, Value::Nil),
        };
        let entry = lua.create_table_from([("callback", callback), ("flags", flags)])?;
        registered.raw_set(name, entry)
    };
    let redis: Table = lua.globals().raw_get("redis")?;
    redis.raw_set("register_function", lua.create_function(register)?)?;
    Ok(functions)
}
