//! Reads the RDB format of Redis and Valkey: whole files for `ringkv import`, and the payloads of `DUMP`.
//!
//! The crate `rdb` unpacks the older compact encodings. Its reader of files is not used: that drops streams, functions and the
//! expiries of fields unseen, does not know Valkey 9, and allocates whatever a compressed string claims to need. Nor is its
//! reader of listpacks, which misreads the item after one of 16,378 bytes.
//!
//! | File | Job |
//! |---|---|
//! | `input` | Lengths and strings, within an allowance of memory |
//! | `listpack` | The compact encoding of today's servers |
//! | `stream`, `value` | What one key holds |
//! | `payload`, `file` | The two frames around those |

mod file;
mod input;
mod listpack;
mod payload;
mod stream;
mod value;

pub use file::{FileItem, FileReader, has_rdb_header};
pub use payload::{is_intact, read_payload};
pub use value::Decoded;
