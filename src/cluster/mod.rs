//! Who the members are, and which of them are up.
//!
//! These are two questions. Membership is in the cluster config, and changes only by consensus
//! (`paxos`). Liveness is each node's own opinion (`link`, `swim`), and only says whom to ask first.

mod admission;
mod calls;
mod change;
mod formation;
mod link;
mod paxos;
mod state;
mod swim;
mod upkeep;
mod view;
mod watch;

pub use calls::{Calls, Failure};
pub use formation::Arrival;
pub use link::OVERDUE;
pub use state::{Cluster, Observer};
pub use swim::{Roster, Swim};
pub use view::View;
