//! The ring: which nodes hold which keys, and how many of them make a quorum. It does no I/O.
//!
//! # Consistent hashing with fixed partitions
//!
//! If a key's node were `hash % nodes`, one more node would move nearly every key. Consistent
//! hashing bends the range of the hash into a ring and gives each node some arcs of it, so that a
//! new node takes over only its own share. ringkv uses the Dynamo paper's third strategy: the ring
//! is cut once into equal *partitions*, and a key never changes its partition. Each partition has
//! one *owner*, and a change of members only changes some owners. Data thus moves, and is repaired,
//! in whole partitions.
//!
//! # Preference lists
//!
//! A partition's *preference list* orders all the nodes. It starts with the owner and goes on
//! clockwise through the owners of the next partitions, but takes one node from each *zone* before
//! a second from any. The first N are the partition's *replicas*. The rest are its *fallbacks*,
//! which take writes for an unreachable replica in a sloppy quorum. With N=3, and zones `a` and
//! `b`:
//!
//! ```text
//! partition   0          1          2          3          4
//! owner       a1         a2         a3         b1         b2
//! replicas    a1 b1 a2   a2 b1 a3   a3 b1 b2   b1 a1 b2   b2 a1 a2
//! fallbacks   a3 b2      b2 a1      a1 a2      a2 a3      a3 b1
//! ```
//!
//! # Regions
//!
//! Each *region* has a ring of its own over the same partitions. A namespace's *layout* says how many
//! replicas it has in which region, and a partition's replicas are the first so many of each region's list.
//!
//! # Joint quorums
//!
//! A read finds a write because any two majorities of the replicas share a node. Across a ring
//! change that would fail: `{a, c}` is a majority of the old replicas `a b c`, and `{b, d}` is one
//! of the new replicas `a b d`. So while a change is under way, a [`ReplicaSet`] has both lists,
//! and a request needs its quorum in each. Here `{a, b}` or `{a, c, d}` will do. Such a *joint
//! quorum* meets every majority from before the change and every one after it.
//!
//! # Invariants
//!
//! - No node holds two copies of a partition, and no zone holds two while another owner's zone
//!   holds none.
//! - The replicas for a smaller N are a prefix of those for a larger one.
//! - The ring knows nothing of liveness. A dead node keeps its place, so a failure moves no data.
//! - The same change of members gives the same ring on every machine.
//!
//! # Files
//!
//! | File | Job |
//! |---|---|
//! | `id`, `member` | Nodes, with their zones and weights |
//! | `preference_list` | The rule that orders the nodes for a partition |
//! | `window` | A fast way to apply that rule to all partitions |
//! | `placement` | The [`Ring`]: owners, and the replicas that follow from them |
//! | `region`, `rings` | Regions and layouts, and the [`Rings`] of all regions together |
//! | `planner` | Choosing the owners when the members change |
//! | `quorum` | Counting answers toward a plain or joint quorum |

mod id;
mod member;
mod placement;
mod planner;
mod preference_list;
mod quorum;
mod region;
mod rings;
mod window;

pub use id::{ClusterId, NodeId};
pub use member::{MAX_WEIGHT, RingMember};
pub use placement::Ring;
pub use quorum::{QuorumRule, ReplicaSet, Tally};
pub use region::{DEFAULT_REGION, Layout, MAX_REGIONS, RegionId, ReplicaCounts};
pub use rings::{Layouts, Rings};
pub use window::MAX_REPLICAS;
