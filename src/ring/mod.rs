//! Which nodes hold which keys. Pure.

mod draft;
mod fair;
mod id;
mod placement;
mod planner;
mod ring_member;
mod tally;
mod window;

pub use id::{ClusterId, NodeId};
pub use placement::Ring;
pub use ring_member::{MAX_WEIGHT, RingMember};
pub use tally::{ReplicaSet, Tally};
pub use window::MAX_REPLICAS;
