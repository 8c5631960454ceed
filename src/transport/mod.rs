//! Messages between nodes, and what carries them.

mod memory;
mod message;
mod network;
pub mod quic;
mod report;

pub use memory::{Kept, MemoryRequest, Peek, Ticket};
pub use message::{
    Ballot, BootId, Call, ConfigVersion, Consistency, Fence, JoinRequest, JoinResponse, PeerError,
    PeerRequest, PeerResponse, RangePage, RangeQuery, Receipt, ReplicaRequest, Reply, SeedStatus,
    Span, Write,
};
pub use network::{Hello, Inbox, MAX_DATAGRAM, Network, Target, dialable};
pub use report::{Activity, Notable, Progress, Report, ShardStats};
