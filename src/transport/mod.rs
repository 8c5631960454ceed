//! Messages between nodes, and what carries them.

mod message;
mod network;

pub use message::{Call, Reply};
pub use network::{Hello, Inbox, MAX_DATAGRAM, NetError, Network, Target};
