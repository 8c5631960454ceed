//! The cluster config: the one small value on which all nodes must agree. This module does no I/O.
//!
//! A [`ClusterConfig`] lists the members, the ring, the namespaces with their indexes, the tokens
//! and the Lua libraries. Dynamo gossips such state, so its nodes can disagree about who holds a key, and two
//! quorums can miss each other. Here there is one sequence of configs, and `cluster` decides each
//! by Paxos.
//!
//! # Epochs
//!
//! - The *config epoch* numbers the configs. Every edit raises it.
//! - The *ring epoch* is the config epoch in which placement last changed. A request names the ring
//!   epoch under which it began, and replicas that know a later one refuse it. An edit that leaves
//!   placement alone, such as a new token, therefore disturbs no request.
//!
//! # A ring change takes two steps
//!
//! Replacing the ring at once would send reads to replicas that have no data yet. So:
//!
//! 1. An edit of the members sets the `next` ring beside the current one. Requests then need a
//!    joint quorum, one in each ring, while the new replicas pull their data from the old ones.
//! 2. Once they have it, [`ClusterConfig::finish_change`] makes `next` the ring.
//!
//! | Config epoch | Edit | Ring epoch | `ring` | `next` | A request needs a quorum of |
//! |---|---|---|---|---|---|
//! | 4 | | 4 | a b c | | a b c |
//! | 5 | d joins | 5 | a b c | a b d | a b c, and of a b d |
//! | 6 | A token is added | 5 | a b c | a b d | a b c, and of a b d |
//! | 7 | The change finishes | 7 | a b d | | a b d |
//!
//! The table shows the replicas of one partition. A joint majority meets every majority of the
//! epochs on either side, so no write is lost between the steps. Until the second step every write
//! has its quorum in the old ring, so the change can be aborted.
//!
//! # Invariants
//!
//! - The ring epoch changes whenever `ring`, `next` or the set of namespaces does.
//! - `next` is planned from `ring`, the members' states and the wanted layouts alone.
//! - Every region in which a namespace has replicas has a node in the ring.
//! - Some member is neither leaving nor gone, so the data has a place, and the next config a voter.
//! - No edit lowers the level.
//! - A namespace's id is never used again, and its storage never changes. Its N changes only together with `ring`.
//!
//! # Files
//!
//! | File | Job |
//! |---|---|
//! | `member`, `namespace`, `feed`, `flush`, `token_hash` | The parts of a config |
//! | `ancestry` | Which configs led to it |
//! | `shard` | The unit of placement and repair |
//! | `level` | The newest format that the cluster may use |
//! | `label` | The rule for names |
//! | `cluster_config` | The config, and what can be read from it |
//! | `regions` | Where the namespaces are, and the quorums that go by regions |
//! | `edit` | The changes that lead from one config to the next |

mod ancestry;
mod cluster_config;
mod edit;
mod feed;
mod flush;
mod label;
mod level;
mod member;
mod namespace;
mod regions;
mod shard;
mod token_hash;

pub use ancestry::Ancestry;
pub use cluster_config::{ClusterConfig, RingId};
pub use feed::Feed;
pub use flush::{Flush, FlushRequest};
pub use label::check_label;
pub use level::Level;
pub use member::{Member, MemberState};
pub use namespace::Namespace;
pub use shard::Shard;
pub use token_hash::TokenHash;
