//! One run of a script or function, with the `redis` API that it calls.

use std::cell::RefCell;

use bytes::Bytes;
use mlua::{Function, Lua, MultiValue, Table, Value};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::sandbox::Sandbox;
use super::values::{from_reply, string_array, to_fault, to_reply, to_word};
use crate::api::resp::commands::slot::{Slot, SlotCommand};
use crate::api::resp::wire::{Args, Fault, Outcome};

/// Looks up the words of a `redis.call`. The dispatcher hands it in, since only it knows all
/// commands.
pub type Resolver = fn(Vec<Bytes>) -> Outcome<ScriptCall>;

/// A command that a script may call.
pub struct ScriptCall {
    pub run: SlotCommand,
    /// They still begin with the key.
    pub args: Args,
    /// If not, as for `DEL`, any further argument is another key.
    pub has_one_key: bool,
}

pub enum Program {
    Script(Bytes),
    Function { library: Bytes, name: String },
}

pub struct Invocation {
    pub program: Program,
    /// `KEYS[1]`, the only key that the program may use.
    pub key: Option<Bytes>,
    /// `ARGV`.
    pub arguments: Vec<Bytes>,
    pub resolver: Resolver,
}

impl Invocation {
    /// Runs the program, with `slot` as the value of its key.
    pub fn run(&self, slot: &mut Slot) -> Outcome {
        let sandbox = Sandbox::new().map_err(to_fault)?;
        let slot = RefCell::new(slot);
        let run_command = |words| self.run_command(words, &mut slot.borrow_mut());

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

    fn run_command(&self, words: MultiValue, slot: &mut Slot) -> Outcome {
        let words = words.iter().map(to_word).collect::<Outcome<_>>()?;
        let mut call = (self.resolver)(words)?;

        let names_own_key = self.key.is_some() && call.args.optional() == self.key;
        let names_more_keys = !call.has_one_key && !call.args.is_empty();
        if !names_own_key || names_more_keys {
            return Err(Fault::new(
                "ringkv supports only the one key in KEYS[1] in a script",
            ));
        }
        (call.run)(call.args, slot)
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
