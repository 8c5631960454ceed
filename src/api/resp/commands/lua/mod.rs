//! Runs untrusted Lua code, with no I/O of its own.
//!
//! The interpreter is Lua 5.1, as in Redis, so that scripts compute and print numbers as they do there.
//! It was not made for untrusted code, so each run gets a fresh one in which its known faults are closed:
//!
//! | Fault | What closes it |
//! |---|---|
//! | The parser frees a name that it uses (CVE-2025-49844) | No script can load code |
//! | The lexer miscounts the `=` of a huge bracket (CVE-2025-46819) | The limit on a source's size |
//! | One script changes what another sees (CVE-2025-46818) | No two share an interpreter |
//! | `unpack` overflows its count (CVE-2025-46817) | `prelude.lua` checks the range |
//! | Loops in the C library never reach the time limit | `prelude.lua` and [`strings`] replace them |
//!
//! | File | Job |
//! |---|---|
//! | [`limits`] | The time and memory of one run |
//! | [`native`] | Library functions that are written in Rust |
//! | [`strings`] with [`pattern`], [`random`] | Replacements for parts of Lua's own library |
//! | [`cjson`] with [`json_parser`], [`cmsgpack`], [`bit`], [`structs`] | The libraries that Redis adds |
//! | [`values`] | Converts between Lua's values and replies |
//! | [`redis_api`] | The table `redis` |
//! | [`flags`] | What a script or function declares of itself |
//! | [`sandbox`] | An interpreter with all of these |
//! | [`library`], [`invocation`] | Loading a library of functions, and running a script or function |

mod bit;
mod cjson;
mod cmsgpack;
mod flags;
mod invocation;
mod json_parser;
mod library;
mod limits;
mod native;
mod pattern;
mod random;
mod redis_api;
mod sandbox;
mod strings;
mod structs;
#[cfg(test)]
mod tests;
mod values;

pub use flags::Writes;
pub use invocation::{Invocation, Program, check_syntax};
pub use library::function_names;
pub use redis_api::{Server, sha1_hex};
