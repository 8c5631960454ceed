//! A client of the Redis protocol.
//!
//! It writes commands as bytes to a connection that a node's own Redis server reads, so a run
//! covers that server's parser, pipelining, retry loops and error texts.
//!
//! | File | Job |
//! |---|---|
//! | `reply` | Replies, and what an error claims was applied |
//! | `connection` | Sending a pipeline to a node, and reading the replies |
//! | `family` | The commands that background clients draw |

mod connection;
mod family;
mod reply;

pub use connection::{
    Command, Connection, Exchange, exchange, exchange_in, exchange_with_resends, words_of,
};
pub use family::{Block, Family};
pub use reply::Reply;
