//! Which nodes hold which keys. Pure.

mod id;
mod quorum;

pub use id::{ClusterId, NamespaceId, NodeId};
pub use quorum::Quorum;
