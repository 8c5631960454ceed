//! The table `redis`, also named `server`.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use mlua::{Table, Value};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::flags::Writes;
use super::native::{Call, Natives, Raised, Returned};
use super::values::{excerpt, from_reply, tagged, to_word};
use crate::api::resp::commands::server::REDIS_VERSION;
use crate::api::resp::wire::{Fault, MAX_COMMAND, Outcome, Reply, Version};

/// One run cannot flood the log.
const MAX_LOG_LINES: usize = 64;
const MAX_LOGGED_ARGUMENTS: usize = 8;
const CONSTANTS: [(&str, i64); 5] = [
    ("LOG_DEBUG", 0),
    ("LOG_VERBOSE", 1),
    ("LOG_NOTICE", 2),
    ("LOG_WARNING", 3),
    ("REDIS_VERSION_NUM", 0x07_02_04),
];

/// All that a script can reach outside its interpreter.
pub trait Server {
    fn call(&self, words: Vec<Bytes>, writes: Writes) -> Outcome;

    fn random(&self) -> u64;
}

/// The state of one run's `redis`.
pub struct RedisApi {
    server: Rc<dyn Server>,
    pub writes: Cell<Writes>,
    pub version: Cell<Version>,
    log_lines: Cell<usize>,
}

impl RedisApi {
    pub fn install(natives: &Natives, server: Rc<dyn Server>) -> mlua::Result<Rc<Self>> {
        let api = Rc::new(Self {
            server,
            writes: Writes::Refused.into(),
            version: Version::Resp2.into(),
            log_lines: 0.into(),
        });
        let redis = natives.library("redis")?;
        natives.lua.globals().raw_set("server", &redis)?;
        for (name, method) in [
            ("call", Self::call as fn(&Self, &Call) -> Returned<Value>),
            ("pcall", Self::protected_call),
            ("setresp", Self::set_version),
            ("log", Self::log),
        ] {
            let api = api.clone();
            natives.add(&redis, name, move |call| method(&api, call))?;
        }
        add_stateless(natives, &redis)?;
        Ok(api)
    }

    /// Raises a command's error.
    fn call(&self, call: &Call) -> Returned<Value> {
        let outcome = self.run_command(call)?;
        let has_failed = outcome.is_err();
        let value = from_reply(call.lua, outcome.into(), self.version.get())?;
        if has_failed {
            return Err(Raised::Value(value));
        }
        Ok(value)
    }

    /// Returns a command's error.
    fn protected_call(&self, call: &Call) -> Returned<Value> {
        let reply = Reply::from(self.run_command(call)?);
        Ok(from_reply(call.lua, reply, self.version.get())?)
    }

    fn run_command(&self, call: &Call) -> Returned<Outcome> {
        let mut words = Vec::new();
        let mut bytes = 0;
        for position in 1..=call.argument_count {
            match to_word(&call.value(position)?) {
                Ok(word) => {
                    bytes += size_of::<Bytes>() + word.len();
                    words.push(word);
                }
                Err(fault) => return Ok(Err(fault)),
            }
            if bytes > MAX_COMMAND {
                return Ok(Err(Fault::new("the command is over the limit of 32 MiB")));
            }
        }
        Ok(self.server.call(words, self.writes.get()))
    }

    fn set_version(&self, call: &Call) -> Returned<Value> {
        call.expect_count(1)?;
        self.version.set(match call.integer(1)? {
            2 => Version::Resp2,
            3 => Version::Resp3,
            _ => return Err(Raised::new("RESP version must be 2 or 3.")),
        });
        Ok(Value::Nil)
    }

    fn log(&self, call: &Call) -> Returned<Value> {
        let level = call.integer(1)?;
        if call.argument_count < 2 || !(0..=3).contains(&level) {
            return Err(Raised::new(
                "redis.log takes a level from 0 to 3, and a message",
            ));
        }
        if self.log_lines.replace(self.log_lines.get() + 1) >= MAX_LOG_LINES {
            return Ok(Value::Nil);
        }

        let parts = (2..=call.argument_count).take(MAX_LOGGED_ARGUMENTS);
        let parts = parts.filter_map(|position| call.string(position).ok());
        let text = Vec::from_iter(parts.map(|part| excerpt(&part.as_bytes()))).join(" ");
        // The quotes and escapes keep it from passing for another line of the log.
        match level {
            0 => tracing::trace!("a script says {text:?}"),
            1 => tracing::debug!("a script says {text:?}"),
            2 => tracing::info!("a script says {text:?}"),
            _ => tracing::warn!("a script says {text:?}"),
        }
        Ok(Value::Nil)
    }
}

fn add_stateless(natives: &Natives, redis: &Table) -> mlua::Result<()> {
    for (name, number) in CONSTANTS {
        redis.raw_set(name, number)?;
    }
    redis.raw_set("REDIS_VERSION", REDIS_VERSION)?;
    natives.add(redis, "sha1hex", |call| {
        Ok(sha1_hex(&call.string(1)?.as_bytes()))
    })?;
    for (name, tag) in [("status_reply", "ok"), ("error_reply", "err")] {
        natives.add(redis, name, move |call| {
            Ok(tagged(call.lua, tag, call.string(1)?)?)
        })?;
    }
    // Older scripts ask for their effects to be replicated, which they always are.
    natives.add(redis, "replicate_commands", |_| Ok(true))
}

pub fn sha1_hex(bytes: &[u8]) -> String {
    let sha1 = digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
    sha1.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
