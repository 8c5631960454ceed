//! Messages between nodes, and what carries them.

mod memory;
mod message;
mod network;
pub mod quic;
mod report;

pub use memory::{Kept, MemoryAsk, Peek, Ticket};
pub use message::{
    Admission, Answer, Application, Ask, Ballot, Boot, Call, Demand, Edition, Prospect, Query, Receipt,
    Refusal, ReplicaAsk, Reply, Sheet, Span, Stamp, Write,
};
pub use network::{Hello, Inbox, MAX_DATAGRAM, NetError, Network, Target, dialable};
pub use report::{Activity, Census, Notable, Progress, Report};
