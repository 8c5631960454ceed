//! Messages between nodes, and what carries them.
//!
//! A node sends a [`Call`] and gets a [`Reply`], over a [`Network`] that it is handed: QUIC in a
//! real process, and a virtual one in the simulator. Calls may overtake each other, and none is
//! resent.
//!
//! The messages are MessagePack, with fields by position and variants by name. So a field may be
//! renamed but not moved, and a renamed variant needs `#[serde(rename)]`. The tests in `pinned`
//! hold every message to the bytes of release 1.
//!
//! | Files | Job |
//! |---|---|
//! | `network`, `quic` | What carries messages, and its implementation in a real process |
//! | `message`, `versions` | Calls and replies, and the numbers by which they say what their sender knew |
//! | `replica`, `read_mode`, `census` | The messages about one node's records |
//! | `join`, `report` | Joining a cluster, and what a node tells of its data and its repairs |
//! | `memory`, `index`, `change_log`, `waiting`, `channels` | The messages of caches, queries, feeds, waiters and pub/sub |

mod census;
mod change_log;
mod channels;
mod index;
mod join;
mod memory;
mod message;
mod network;
pub mod quic;
mod read_mode;
mod replica;
mod report;
mod versions;
mod waiting;

pub use census::{Census, CensusRequest, Count};
pub use change_log::{LogPage, LogPlace, LogPosition, LogRequest};
pub use channels::{ChannelRequest, ChannelResponse, Message, Reach, SubscriptionKind};
pub use index::{IndexPage, IndexRead};
pub use join::{JoinRequest, JoinResponse, SeedStatus};
pub use memory::{
    CacheOrder, CachePage, CachePlace, CachePromise, CacheVote, CachedWrite, MemoryRequest, Peek,
    Provenance, Serial, Witnesses,
};
pub use message::{Ballot, Call, PeerError, PeerRequest, PeerResponse, Reply, RotationStep};
pub use network::{Hello, Inbox, MAX_DATAGRAM, Network, Target, dialable};
pub use read_mode::ReadMode;
pub use replica::{
    Consistency, LineageLink, Lineages, LiveOnly, RangePage, RangeQuery, Receipt, ReplicaRequest,
    ShardRoot, Span, Write,
};
pub use report::{
    Activity, Clocks, HintBacklog, Notable, Progress, Report, ShardStats, UpgradeState,
};
pub use versions::{BootId, ConfigVersion, Fence};
pub use waiting::{Alarm, KeyHash, WaitRequest, WaitResponse};
