//! One run of a script or function.

use std::rc::Rc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::flags::{Script, Writes};
use super::library::Library;
use super::limits::Exceeded;
use super::redis_api::Server;
use super::sandbox::{Sandbox, failure};
use super::values::{string_array, to_reply};
use crate::api::resp::wire::{Fault, Outcome};

#[derive(Clone, Serialize, Deserialize)]
pub enum Program {
    Script(Bytes),
    Function { library: Bytes, name: String },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    pub program: Program,
    /// `KEYS`. Outside a transactional namespace there is one at most, and the program may use no other.
    pub keys: Vec<Bytes>,
    /// `ARGV`.
    pub arguments: Vec<Bytes>,
    /// It was sent by one of the `_RO` commands.
    pub is_read_only: bool,
}

impl Invocation {
    /// The error for a command that names another key than the program's.
    pub fn foreign_key() -> Fault {
        Fault::new(
            "ringkv supports only the one key in KEYS[1] in a script, unless its namespace was created with `transactions`",
        )
    }

    /// What to tell the client, if this error of a run says that it was stopped by a limit.
    pub fn exceeded_limit(fault: &Fault) -> Option<String> {
        if *fault == Fault::new(Exceeded::Time) {
            return Some(Exceeded::Time.to_string());
        }
        let lacked_memory = fault.0.ends_with(&Exceeded::Memory.to_string());
        lacked_memory.then(|| "the script had not enough memory, and changed nothing".into())
    }

    /// The bytes of its source, key and arguments.
    pub fn size(&self) -> usize {
        let (Program::Script(source)
        | Program::Function {
            library: source, ..
        }) = &self.program;
        let words = self.keys.iter().chain(&self.arguments);
        source.len() + words.map(Bytes::len).sum::<usize>()
    }

    /// It blocks for as long as the program runs.
    pub fn run(&self, server: impl Server + 'static) -> Outcome {
        let sandbox = Sandbox::new(Rc::new(server))?;
        let keys = string_array(&sandbox.lua, &self.keys).map_err(failure)?;
        let arguments = string_array(&sandbox.lua, &self.arguments).map_err(failure)?;

        let result = match &self.program {
            Program::Script(source) => {
                let script = Script::parse(source)?;
                sandbox.api.writes.set(self.writes(script.declared)?);
                let globals = sandbox.lua.globals();
                globals.raw_set("KEYS", keys).map_err(failure)?;
                globals.raw_set("ARGV", arguments).map_err(failure)?;
                sandbox.call(&sandbox.compile(script.body)?, ())?
            }
            Program::Function { library, name } => {
                let function = Library::load(&sandbox, library)?.function(name)?;
                sandbox.api.writes.set(self.writes(Some(function.writes))?);
                sandbox.call(&function.callback, (keys, arguments))?
            }
        };
        sandbox.lift_limits()?;
        to_reply(&result, sandbox.api.version.get())
    }

    /// Whether a program that has declared this may write.
    fn writes(&self, declared: Option<Writes>) -> Outcome<Writes> {
        match declared {
            Some(Writes::Allowed) if self.is_read_only => Err(Fault::new(
                "Can not execute a script with write flag using *_ro command.",
            )),
            None if self.is_read_only => Ok(Writes::Refused),
            declared => Ok(declared.unwrap_or(Writes::Allowed)),
        }
    }
}

pub fn check_syntax(source: &[u8]) -> Outcome<()> {
    let body = Script::parse(source)?.body;
    Sandbox::without_server()?.compile(body).map(drop)
}
