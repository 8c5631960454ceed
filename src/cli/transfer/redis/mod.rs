//! Moving in from Redis or Valkey: `import` of an RDB file, or of a live server.
//!
//! A live server is asked for a snapshot as its replicas ask, and that is imported as a file is. With `--follow`, the
//! server's stream of commands then tells only *which* keys change. Each of those is fetched again by `DUMP`, and replaced
//! whole. So no command needs to be understood, and many changes of one key cost one copy.
//!
//! | File | Job |
//! |---|---|
//! | `source` | The server's address, and a connection to it |
//! | `stale` | What the commands since the snapshot have changed |
//! | `link` | Being the server's replica |
//! | `mover` | Writing keys to their namespaces, and listing what cannot be carried |
//! | `follow` | Keeping up with a live server |

mod follow;
mod link;
mod mover;
mod source;
mod stale;

pub use follow::import_server;
pub use mover::{Mover, RedisFlags};
