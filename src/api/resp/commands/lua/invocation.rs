//! One run of a script or function, with the `redis` API that it calls.

use bytes::Bytes;
use mlua::{Function, Lua, MultiValue, Table, Value};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde::{Deserialize, Serialize};

use super::sandbox::Sandbox;
use super::values::{from_reply, string_array, to_fault, to_reply, to_word};
use crate::api::resp::wire::{Fault, Outcome};

#[derive(Clone, Serialize, Deserialize)]
pub enum Program {
    Script(Bytes),
    Function { library: Bytes, name: String },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    pub program: Program,
    /// `KEYS[1]`, the only key that the program may use.
    pub key: Option<Bytes>,
    /// `ARGV`.
    pub arguments: Vec<Bytes>,
}

impl Invocation {
    /// The error for a command that names another key than the program's.
    pub fn foreign_key() -> Fault {
        Fault::new("ringkv supports only the one key in KEYS[1] in a script")
    }

    /// The bytes of its source, key and arguments.
    pub fn size(&self) -> usize {
        let (Program::Script(source)
        | Program::Function {
            library: source, ..
        }) = &self.program;
        let words = self.key.iter().chain(&self.arguments);
        source.len() + words.map(Bytes::len).sum::<usize>()
    }

    /// Runs the program. `call` runs each command that it calls.
    pub fn run(&self, call: &dyn Fn(Vec<Bytes>) -> Outcome) -> Outcome {
        let sandbox = Sandbox::new().map_err(to_fault)?;
        let run_command =
            |words: MultiValue| call(words.iter().map(to_word).collect::<Outcome<_>>()?);

        let result = sandbox.lua.scope(|scope| {
            // `call` raises a command's error, and `pcall` returns it.
            let call = scope.create_function(|lua, words| {
                let reply = run_command(words).map_err(|fault| with_line_number(lua, fault))?;
                from_reply(lua, reply)
            })?;
            let pcall =
                scope.create_function(|lua, words| from_reply(lua, run_command(words).into()))?;

            let redis: Table = sandbox.globals.get("redis")?;
            redis.set("call", call)?;
            redis.set("pcall", pcall)?;
            add_helpers(&sandbox.lua, &redis)?;
            self.run_program(&sandbox)
        });
        to_reply(&result.map_err(to_fault)?)
    }

    fn run_program(&self, sandbox: &Sandbox) -> mlua::Result<Value> {
        let keys = string_array(&sandbox.lua, self.key.as_slice())?;
        let arguments = string_array(&sandbox.lua, &self.arguments)?;
        match &self.program {
            Program::Script(source) => {
                sandbox.globals.set("KEYS", keys)?;
                sandbox.globals.set("ARGV", arguments)?;
                sandbox.load(source).call(())
            }
            Program::Function { library, name } => {
                let function: Function = sandbox.load_library(library)?.get(&name[..])?;
                function.call((keys, arguments))
            }
        }
    }
}

/// Adds the functions of the `redis` API that do not touch the key.
fn add_helpers(lua: &Lua, redis: &Table) -> mlua::Result<()> {
    let sha1hex = lua.create_function(|_, text: mlua::String| Ok(sha1_hex(&text.as_bytes())))?;
    redis.set("sha1hex", sha1hex)?;
    for (name, field) in [("status_reply", "ok"), ("error_reply", "err")] {
        let wrap = move |lua: &Lua, text: mlua::String| lua.create_table_from([(field, text)]);
        redis.set(name, lua.create_function(wrap)?)?;
    }
    Ok(())
}

/// Adds the line from which the script made the call that failed.
fn with_line_number(lua: &Lua, fault: Fault) -> mlua::Error {
    let line = lua
        .inspect_stack(1, |caller| caller.current_line())
        .flatten()
        .unwrap_or(0);
    let text = format!("{fault} script: on @user_script:{line}.");
    mlua::Error::external(Fault(text.into()))
}

pub fn sha1_hex(bytes: &[u8]) -> String {
    let sha1 = digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
    sha1.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
