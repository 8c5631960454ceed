//! Messages between nodes, and what carries them.

mod message;
mod network;
pub mod quic;
mod report;

pub use message::{
    Admission, Answer, Application, Ask, Ballot, Boot, Call, Demand, Edit, Edition, Prospect, Receipt,
    Refusal, ReplicaAsk, Reply, Span, Stamp,
};
pub use network::{Hello, Inbox, MAX_DATAGRAM, NetError, Network, Target, dialable};
pub use report::{Census, Progress, Report};
