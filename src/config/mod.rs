//! The cluster config: members, ring, namespaces, tokens and libraries. Pure.

mod cluster_config;
mod library;
mod membership;
mod namespace;
mod token;

pub use cluster_config::{ClusterConfig, Member, MemberState, RingId, Shard};
pub use namespace::{Namespace, check_label};
pub use token::TokenHash;
