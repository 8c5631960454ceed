//! Runs Lua code on a slot, with no I/O.
//!
//! Each run gets a fresh [`sandbox`], which bounds its time and memory. An [`invocation`] adds
//! the `redis` API, whose calls are pure commands on the slot. [`values`] converts between Lua's
//! values and those of the Redis protocol.

mod invocation;
mod sandbox;
mod values;

pub use invocation::{Invocation, Program, Resolver, ScriptCall, sha1_hex};
pub use sandbox::{check_syntax, function_names};
