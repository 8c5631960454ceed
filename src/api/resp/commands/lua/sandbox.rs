//! A Lua interpreter in which untrusted code can reach nothing, and cannot run for long.

use std::cell::Cell;
use std::fmt::Display;
use std::rc::Rc;

use bytes::Bytes;
use mlua::{
    ChunkMode, DebugEvent, Function, HookTriggers, IntoLuaMulti, Lua, LuaOptions, StdLib, Value,
    VmState,
};

use super::flags::Writes;
use super::limits::{Exceeded, Limits, MAX_MEMORY};
use super::native::{Natives, type_name};
use super::redis_api::{RedisApi, Server};
use super::values::{excerpt, status_text};
use super::{bit, cjson, cmsgpack, random, strings, structs};
use crate::api::resp::wire::{Fault, Outcome};

const CHUNK_NAME: &str = "=user_script";
/// One instruction can compare or join strings of 16 MiB.
const INSTRUCTIONS_PER_CHECK: u32 = 32;
/// Nothing that loads code or does I/O. No coroutines either, in which the hook would not run.
const ALLOWED_GLOBALS: [&str; 22] = [
    "_G",
    "_VERSION",
    "assert",
    "error",
    "getmetatable",
    "ipairs",
    "math",
    "next",
    "pairs",
    "pcall",
    "rawequal",
    "rawget",
    "rawset",
    "select",
    "setmetatable",
    "string",
    "table",
    "tonumber",
    "tostring",
    "type",
    "unpack",
    "xpcall",
];

pub struct Sandbox {
    pub api: Rc<RedisApi>,
    limits: Rc<Limits>,
    /// The line from which the script last made a call.
    line: Rc<Cell<usize>>,
    /// Lua's own, which gives what was raised as it is.
    pcall: Function,
    pub lua: Lua,
}

/// For code that is only compiled or loaded.
struct NoServer;

impl Server for NoServer {
    fn call(&self, _: Vec<Bytes>, _: Writes) -> Outcome {
        Err(Fault::new(
            "no command can be called while a library is loaded",
        ))
    }

    fn random(&self) -> u64 {
        0
    }
}

impl Sandbox {
    /// The time limit starts now.
    pub fn new(server: Rc<dyn Server>) -> Outcome<Self> {
        Self::build(server).map_err(failure)
    }

    pub fn without_server() -> Outcome<Self> {
        Self::new(Rc::new(NoServer))
    }

    /// Takes only source text, since Lua does not verify bytecode.
    pub fn compile(&self, source: &[u8]) -> Outcome<Function> {
        let chunk = self.lua.load(source).set_name(CHUNK_NAME);
        let compiled = chunk.set_mode(ChunkMode::Text).into_function();
        compiled.map_err(failure)
    }

    /// The function's first result.
    pub fn call(&self, function: &Function, arguments: impl IntoLuaMulti) -> Outcome<Value> {
        let result = self.pcall.call::<(bool, Value)>((function, arguments));
        if self.limits.has_timed_out() {
            return Err(Fault::new(Exceeded::Time));
        }
        match result.map_err(failure)? {
            (true, value) => Ok(value),
            (false, raised) => Err(self.to_fault(raised)),
        }
    }

    /// Ends the run. The limits would also fail the reading of its result, which runs no Lua code.
    pub fn lift_limits(&self) -> Outcome<()> {
        self.lua.remove_hook();
        self.lua.set_memory_limit(0).map(drop).map_err(failure)
    }

    fn build(server: Rc<dyn Server>) -> mlua::Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH;
        let lua = Lua::new_with(libraries, LuaOptions::new().catch_rust_panics(false))?;
        let globals = lua.globals();
        let pcall = globals.raw_get("pcall")?;
        for pair in globals.pairs::<String, Value>() {
            let (name, _) = pair?;
            if !ALLOWED_GLOBALS.contains(&&name[..]) {
                globals.raw_set(name, Value::Nil)?;
            }
        }

        let for_prelude = lua.create_table()?;
        let prelude = lua.load(include_str!("prelude.lua")).set_name("=library");
        let natives = Natives {
            lua: &lua,
            limits: Rc::new(Limits::new()),
            line: Rc::default(),
            wrap: prelude.call(&for_prelude)?,
        };
        strings::install(&natives, &for_prelude)?;
        bit::install(&natives)?;
        cjson::install(&natives)?;
        cmsgpack::install(&natives)?;
        structs::install(&natives)?;
        let api = RedisApi::install(&natives, server.clone())?;
        random::install(&natives, move || server.random())?;

        let Natives { limits, line, .. } = natives;
        let sandbox = Self {
            api,
            limits,
            line,
            pcall,
            lua,
        };
        sandbox.enforce_limits()?;
        Ok(sandbox)
    }

    /// Every call checks the time too. So a script that catches the error cannot begin another `pcall`.
    fn enforce_limits(&self) -> mlua::Result<()> {
        self.lua.set_memory_limit(MAX_MEMORY)?;
        let limits = self.limits.clone();
        let line = self.line.clone();
        let triggers = HookTriggers::ON_CALLS.every_nth_instruction(INSTRUCTIONS_PER_CHECK);
        self.lua.set_hook(triggers, move |lua, debug| {
            limits.check_time().map_err(mlua::Error::external)?;
            // After a tail call, the stack would no longer tell.
            if debug.event() == DebugEvent::Call
                && let Some(current) = line_of_caller(lua)
            {
                line.set(current);
            }
            Ok(VmState::Continue)
        })
    }

    /// An error that arises in the prelude names a line of that, which tells the script's author nothing.
    fn at_own_line(&self, text: String) -> String {
        match text
            .strip_prefix("library:")
            .and_then(|it| it.split_once(':'))
        {
            Some((_, cause)) => format!("user_script:{}:{cause}", self.line.get()),
            None => text,
        }
    }

    fn to_fault(&self, raised: Value) -> Fault {
        if let Some(text) = raised.as_table().and_then(|it| status_text(it, "err")) {
            let line = self.line.get();
            return Fault(format!("{text} script: on @user_script:{line}.").into());
        }
        let kind = type_name(&raised);
        match raised {
            Value::Error(error) => failure(error),
            raised => match self.lua.coerce_string(raised) {
                Ok(Some(text)) => failure(format!(
                    "runtime error: {}",
                    self.at_own_line(excerpt(&text.as_bytes()))
                )),
                _ => failure(format!("runtime error: it raised a {kind} value")),
            },
        }
    }
}

/// `None` unless the script itself is the caller.
fn line_of_caller(lua: &Lua) -> Option<usize> {
    lua.inspect_stack(1, |caller| {
        let is_script = caller.source().source.as_deref() == Some(CHUNK_NAME);
        caller.current_line().filter(|_| is_script)
    })?
}

/// The first line of an error of the interpreter.
pub fn failure(error: impl Display) -> Fault {
    let text = error.to_string();
    let first_line = text.lines().next().unwrap_or_default();
    Fault::new(format_args!("the script failed: {first_line:.500}"))
}
