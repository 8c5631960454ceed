//! Lua scripts. One runs on a copy of its one string key, and what it leaves is one conditional write.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use mlua::{ChunkMode, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, Table, Value, VmState};
use quick_cache::sync::Cache;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::time::Instant;

use super::args::{Args, shown};
use super::reply::{Fault, OK, Outcome, Reply, spell_double};
use super::server::unknown_subcommand;
use super::session::Session;
use super::slot::{self, Slot};
use super::table::Call;

/// A script holds up its thread, and so other clients.
const MAX_TIME: Duration = Duration::from_millis(100);
const MAX_MEMORY: usize = 32 << 20;
const MAX_SOURCE: usize = 64 << 10;
const MAX_DEPTH: usize = 16;
/// Nothing that loads code, and nothing that could catch the error which stops a script.
const GLOBALS: [&str; 13] = [
    "assert", "error", "ipairs", "next", "pairs", "select", "tonumber", "tostring", "type",
    "unpack", "math", "string", "table",
];
/// These can run for ever inside the library, where no limit reaches them.
const UNBOUNDED: [&str; 7] = ["find", "match", "gmatch", "gfind", "gsub", "rep", "dump"];

/// The scripts that this node has been shown, by their SHA-1. Clients send one again if it has been forgotten.
pub(super) struct Scripts(Cache<String, Bytes>);

impl Default for Scripts {
    fn default() -> Self {
        Self(Cache::new(1000))
    }
}

impl Scripts {
    fn remember(&self, source: &Bytes) -> Outcome<String> {
        if source.len() > MAX_SOURCE {
            return Err(Fault::new("a script has at most 64 KiB"));
        }
        let name = sha1(source);
        self.0.insert(name.clone(), source.clone());
        Ok(name)
    }
}

/// A script, or a library with the name of the function to call.
pub(super) struct Program {
    pub source: Bytes,
    pub function: Option<String>,
}

pub(super) async fn eval(session: &Session, mut args: Args) -> Outcome {
    let (mut source, scripts) = (args.bytes()?, &session.shared.scripts);
    match args.command {
        "eval" => _ = scripts.remember(&source)?,
        _ => {
            source = scripts
                .0
                .get(&shown(&source).to_lowercase())
                .ok_or(Fault("NOSCRIPT No matching script.".into()))?
        }
    }
    run_on_key(
        session,
        Program {
            source,
            function: None,
        },
        args,
    )
    .await
}

/// `args` are the number of keys, the keys, and the values.
pub(super) async fn run_on_key(session: &Session, program: Program, mut args: Args) -> Outcome {
    let count = u64::try_from(args.integer()?)
        .map_err(|_| Fault::new("Number of keys can't be negative"))?;
    let keys = args
        .take(count)
        .ok_or_else(|| Fault::new("Number of keys can't be greater than number of args"))?;
    let values = args.rest();
    match &keys[..] {
        [] => run(&program, None, &values, &mut Slot::new(None, None)),
        [key] => {
            slot::update(session, key, None, |slot| {
                run(&program, Some(key), &values, slot)
            })
            .await
        }
        _ => Err(Fault::new(
            "ringkv does not support scripts over several keys, which may live on different nodes",
        )),
    }
}

pub(super) fn functions_of(library: &[u8]) -> Outcome<Vec<String>> {
    let names = sandbox().and_then(|(lua, globals)| {
        register(&lua, &globals, library)?
            .pairs::<String, Value>()
            .map(|pair| Ok(pair?.0))
            .collect()
    });
    let mut names: Vec<String> = names.map_err(fault)?;
    names.sort();
    if names.is_empty() {
        Err(Fault::new("No functions registered"))
    } else {
        Ok(names)
    }
}

/// Runs a library, and gives the functions that it registers.
fn register(lua: &Lua, globals: &Table, library: &[u8]) -> mlua::Result<Table> {
    let functions = lua.create_table()?;
    let register =
        lua.create_function(
            |_, (functions, first, second): (Table, Value, Value)| match first {
                Value::Table(named) => functions.set(
                    named.get::<Value>("function_name")?,
                    named.get::<Value>("callback")?,
                ),
                name => functions.set(name, second),
            },
        );
    globals
        .get::<Table>("redis")?
        .set("register_function", register?.bind(&functions)?)?;
    load(lua, library)
        .set_environment(globals.clone())
        .exec()
        .map(|()| functions)
}

pub(super) async fn manage(session: &Session, mut args: Args) -> Outcome {
    let scripts = &session.shared.scripts;
    match (&args.option().unwrap_or_default()[..], args.len()) {
        ("LOAD", 1) => {
            let source = args.bytes()?;
            sandbox()
                .and_then(|(lua, _)| load(&lua, &source).into_function().map(drop))
                .map_err(fault)?;
            scripts.remember(&source).map(Into::into)
        }
        ("EXISTS", 1..) => {
            Ok(Reply::array(args.iter().map(|name| {
                scripts.0.contains_key(&shown(name).to_lowercase())
            })))
        }
        ("FLUSH", ..=1) => {
            scripts.0.clear();
            Ok(OK)
        }
        (other, _) => Err(unknown_subcommand("SCRIPT", other)),
    }
}

fn run(
    Program { source, function }: &Program,
    key: Option<&Bytes>,
    values: &[Bytes],
    slot: &mut Slot,
) -> Outcome {
    let ((lua, globals), slot) = (sandbox().map_err(fault)?, RefCell::new(slot));
    let call = |words: MultiValue| {
        let word = |value: &Value| match value {
            Value::String(text) => Some(Bytes::copy_from_slice(&text.as_bytes())),
            Value::Integer(number) => Some(number.to_string().into()),
            value => Some(spell_double(value.as_number()?).into()),
        };
        let words = words
            .iter()
            .map(word)
            .collect::<Option<_>>()
            .ok_or_else(|| Fault::new("Command arguments must be strings or integers"))?;
        let Call { command, mut args } = Call::of(words)?;
        let pure = command.pure.ok_or_else(|| {
            Fault::new(format_args!(
                "ringkv does not support {} in a script, which works on one string",
                command.name
            ))
        })?;
        if key.is_none()
            || args.optional().as_ref() != key
            || !command.has_one_key && args.len() > 0
        {
            return Err(Fault::new(
                "ringkv supports only the one key in KEYS[1] in a script",
            ));
        }
        pure(args, &mut slot.borrow_mut())
    };
    let result = lua.scope(|scope| {
        let strings = |items: &[Bytes]| {
            lua.create_sequence_from(
                items
                    .iter()
                    .map(|item| lua.create_string(item))
                    .collect::<mlua::Result<Vec<_>>>()?,
            )
        };
        let redis: Table = globals.get("redis")?;
        redis.set(
            "call",
            scope.create_function(|lua, words| {
                to_lua(lua, call(words).map_err(|fault| placed(lua, fault))?)
            })?,
        )?;
        redis.set(
            "pcall",
            scope.create_function(|lua, words| to_lua(lua, call(words).into()))?,
        )?;
        redis.set(
            "sha1hex",
            lua.create_function(|_, text: mlua::String| Ok(sha1(&text.as_bytes())))?,
        )?;
        for (name, member) in [("status_reply", "ok"), ("error_reply", "err")] {
            redis.set(
                name,
                lua.create_function(move |lua, text: mlua::String| {
                    lua.create_table_from([(member, text)])
                })?,
            )?;
        }
        let (keys, values) = (
            strings(Vec::from_iter(key.cloned()).as_slice())?,
            strings(values)?,
        );
        if let Some(name) = function {
            return register(&lua, &globals, source)?
                .get::<mlua::Function>(&name[..])?
                .call((keys, values));
        }
        globals.set("KEYS", keys)?;
        globals.set("ARGV", values)?;
        load(&lua, source)
            .set_environment(globals)
            .call::<Value>(())
    });
    from_lua(&result.map_err(fault)?, 0, &mut MAX_MEMORY.clone())
}

/// A fresh interpreter, and the globals that a script is given.
fn sandbox() -> mlua::Result<(Lua, Table)> {
    let (lua, deadline) = (
        Lua::new_with(
            StdLib::STRING | StdLib::TABLE | StdLib::MATH,
            LuaOptions::new(),
        )?,
        Instant::now() + MAX_TIME,
    );
    lua.set_memory_limit(MAX_MEMORY)?;
    lua.set_hook(
        HookTriggers::new().every_nth_instruction(64),
        move |_, _| match Instant::now() < deadline {
            true => Ok(VmState::Continue),
            false => Err(mlua::Error::external(Fault::new(format_args!(
                "the script ran for over {MAX_TIME:?}, and changed nothing"
            )))),
        },
    )?;
    let (strings, globals): (Table, _) = (lua.globals().get("string")?, lua.create_table()?);
    UNBOUNDED
        .into_iter()
        .try_for_each(|name| strings.set(name, Value::Nil))?;
    GLOBALS
        .into_iter()
        .try_for_each(|name| globals.set(name, lua.globals().get::<Value>(name)?))?;
    let redis = lua.create_table()?;
    ["redis", "server"]
        .into_iter()
        .try_for_each(|name| globals.set(name, &redis))?;
    Ok((lua, globals))
}

fn load<'a>(lua: &Lua, source: &'a [u8]) -> mlua::Chunk<'a> {
    lua.load(source)
        .set_name("=user_script")
        .set_mode(ChunkMode::Text)
}

/// With the line from which the script called.
fn placed(lua: &Lua, fault: Fault) -> mlua::Error {
    let line = lua
        .inspect_stack(1, |caller| caller.current_line())
        .flatten()
        .unwrap_or(0);
    mlua::Error::external(Fault(
        format!("{fault} script: on @user_script:{line}.").into(),
    ))
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Integer(number) => Value::Number(number as f64),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Status(text) => Value::Table(lua.create_table_from([("ok", text)])?),
        Reply::Error(Fault(text)) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Array(items) => Value::Table(
            lua.create_sequence_from(
                items
                    .into_iter()
                    .map(|item| to_lua(lua, item))
                    .collect::<mlua::Result<Vec<_>>>()?,
            )?,
        ),
        _ => Value::Boolean(false),
    })
}

/// A table can hold one string, or itself, many times over, so the reply has a `room` of its own.
fn from_lua(value: &Value, depth: usize, room: &mut usize) -> Outcome {
    let size = 64 + value.as_string().map_or(0, |text| text.as_bytes().len());
    *room = room
        .checked_sub(size)
        .filter(|_| depth <= MAX_DEPTH)
        .ok_or_else(|| Fault::new("the script's reply is too large or too deep"))?;
    let member = |table: &Table, name| {
        table
            .raw_get::<Value>(name)
            .ok()?
            .as_string()
            .map(|text| shown_long(&text.as_bytes()))
    };
    Ok(match value {
        Value::Boolean(true) => 1i64.into(),
        Value::Integer(number) => whole(*number as f64),
        Value::Number(number) => whole(*number),
        Value::String(text) => Bytes::copy_from_slice(&text.as_bytes()).into(),
        Value::Table(table) => match (member(table, "err"), member(table, "ok")) {
            (Some(text), _) => Reply::Error(Fault(text.into())),
            (_, Some(text)) => Reply::Status(text.into()),
            _ => {
                let items = (1..).map_while(|index| {
                    table
                        .raw_get::<Value>(index)
                        .ok()
                        .filter(|item| !item.is_nil())
                });
                Reply::Array(
                    items
                        .map(|item| from_lua(&item, depth + 1, room))
                        .collect::<Outcome<_>>()?,
                )
            }
        },
        _ => Reply::Null,
    })
}

/// As Redis on x86, where what does not fit becomes the lowest integer.
fn whole(number: f64) -> Reply {
    Reply::Integer(if number < i64::MAX as f64 {
        number as i64
    } else {
        i64::MIN
    })
}

fn shown_long(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(512)]).into_owned()
}

fn fault(error: mlua::Error) -> Fault {
    let own = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<Fault>())
        .cloned();
    own.unwrap_or_else(|| {
        Fault::new(format_args!(
            "the script failed: {:.500}",
            error.to_string().lines().next().unwrap_or_default()
        ))
    })
}

fn sha1(bytes: &[u8]) -> String {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
