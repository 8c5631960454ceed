//! Runs Lua code with no I/O of its own.
//!
//! Each run gets a fresh [`sandbox`], which bounds its time and memory. An [`invocation`] adds the
//! `redis` API, whose calls go to a function that it is handed. [`values`] converts between Lua's
//! values and those of the Redis protocol.

mod invocation;
mod sandbox;
mod values;

pub use invocation::{Invocation, Program, sha1_hex};
pub use sandbox::{check_syntax, function_names};
