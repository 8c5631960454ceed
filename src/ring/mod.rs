//! Which nodes hold which keys. Pure.

mod document;
mod draft;
mod fair;
mod id;
mod library;
mod membership;
mod namespace;
mod partition;
mod placement;
mod planner;
mod quorum;
mod seat;
mod settings;
mod tally;
mod token;
mod window;

pub use document::{DEFAULT_NAMESPACE, Document, Member, MemberState, RingId, Shard};
pub use id::{ClusterId, NamespaceId, NodeId};
pub use library::Library;
pub use namespace::{Namespace, check_label};
pub use partition::{MAX_PARTITIONS, Partition, favourite, hash_of};
pub use placement::Ring;
pub use quorum::Quorum;
pub use seat::{MAX_WEIGHT, Seat};
pub use settings::{Conflicts, History, NamespaceSettings, Storage, Ttl, read_some};
pub use tally::{Homes, Tally};
pub use token::{Level, Token, TokenHash};
pub use window::MAX_REPLICAS;
