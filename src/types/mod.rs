//! What applications store, built on the coordinator's reads and writes of records.

mod model;
mod values;

pub use model::{Context, Entry, MAX_KEY, MAX_VALUE, Options, Read, Value, Written};
pub use values::Key;
