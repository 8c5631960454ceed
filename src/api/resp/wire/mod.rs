//! The wire format, with no I/O and no knowledge of any command.
//!
//! The [`Parser`] cuts a client's bytes into commands, each a list of words. A handler reads the
//! words through [`Args`] and returns a [`Reply`], or a [`Fault`] for an error reply. [`number`]
//! parses and formats numbers as Redis does.

mod args;
pub mod number;
mod parser;
mod reply;

pub use args::{Args, printable};
pub use parser::{MAX_COMMAND, Parser};
pub use reply::{Fault, LargeReply, OK, Outcome, Reply, Version};
