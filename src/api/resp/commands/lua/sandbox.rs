//! A Lua interpreter in which untrusted code can reach nothing, and cannot run for long.

use std::time::Duration;

use mlua::{ChunkMode, HookTriggers, Lua, LuaOptions, StdLib, Table, Value, VmState};
use tokio::time::Instant;

use super::values::to_fault;
use crate::api::resp::wire::{Fault, Outcome};

/// Short, since a script blocks its thread and so other clients.
const MAX_TIME: Duration = Duration::from_millis(100);
const MAX_MEMORY: usize = 32 << 20;
/// Nothing that loads code, and nothing that could catch the error which stops a script.
const ALLOWED_GLOBALS: [&str; 13] = [
    "assert", "error", "ipairs", "next", "pairs", "select", "tonumber", "tostring", "type",
    "unpack", "math", "string", "table",
];
/// These can run for ever inside the string library, where the time limit does not reach.
const BANNED_STRING_FUNCTIONS: [&str; 7] =
    ["find", "match", "gmatch", "gfind", "gsub", "rep", "dump"];

pub struct Sandbox {
    /// All that the code can see. It has an empty table `redis`, also named `server`.
    pub globals: Table,
    pub lua: Lua,
}

impl Sandbox {
    /// The time limit starts now.
    pub fn new() -> mlua::Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH;
        let lua = Lua::new_with(libraries, LuaOptions::new())?;
        let deadline = Instant::now() + MAX_TIME;
        lua.set_memory_limit(MAX_MEMORY)?;
        let triggers = HookTriggers::new().every_nth_instruction(64);
        lua.set_hook(triggers, move |_, _| check_time(deadline))?;

        let strings: Table = lua.globals().get("string")?;
        for name in BANNED_STRING_FUNCTIONS {
            strings.set(name, Value::Nil)?;
        }

        let globals = lua.create_table()?;
        for name in ALLOWED_GLOBALS {
            globals.set(name, lua.globals().get::<Value>(name)?)?;
        }
        let redis = lua.create_table()?;
        globals.set("redis", &redis)?;
        globals.set("server", &redis)?;
        Ok(Self { globals, lua })
    }

    /// Takes only source text, since Lua does not verify bytecode.
    pub fn load<'a>(&self, source: &'a [u8]) -> mlua::Chunk<'a> {
        self.lua
            .load(source)
            .set_name("=user_script")
            .set_mode(ChunkMode::Text)
            .set_environment(self.globals.clone())
    }

    /// Runs a library, and returns the functions that it registers, by name.
    pub fn load_library(&self, source: &[u8]) -> mlua::Result<Table> {
        let functions = self.lua.create_table()?;
        let register = self
            .lua
            .create_function(register_function)?
            .bind(&functions)?;
        let redis: Table = self.globals.get("redis")?;
        redis.set("register_function", register)?;
        self.load(source).exec()?;
        Ok(functions)
    }
}

pub fn check_syntax(source: &[u8]) -> Outcome<()> {
    let sandbox = Sandbox::new().map_err(to_fault)?;
    sandbox.load(source).into_function().map_err(to_fault)?;
    Ok(())
}

/// The names of the functions that a library registers, in order.
pub fn function_names(library: &[u8]) -> Outcome<Vec<String>> {
    let sandbox = Sandbox::new().map_err(to_fault)?;
    let functions = sandbox.load_library(library).map_err(to_fault)?;
    let mut names = Vec::new();
    for entry in functions.pairs::<String, Value>() {
        let (name, _) = entry.map_err(to_fault)?;
        names.push(name);
    }

    if names.is_empty() {
        return Err(Fault::new("No functions registered"));
    }
    names.sort();
    Ok(names)
}

/// `redis.register_function` takes a name and a callback, or one table with both.
fn register_function(
    _: &Lua,
    (functions, first, second): (Table, Value, Value),
) -> mlua::Result<()> {
    match first {
        Value::Table(named) => functions.set(
            named.get::<Value>("function_name")?,
            named.get::<Value>("callback")?,
        ),
        name => functions.set(name, second),
    }
}

fn check_time(deadline: Instant) -> mlua::Result<VmState> {
    if Instant::now() < deadline {
        return Ok(VmState::Continue);
    }
    let fault = Fault::new(format_args!(
        "the script ran for over {MAX_TIME:?}, and changed nothing"
    ));
    Err(mlua::Error::external(fault))
}
