//! Who the members are, and which of them are up.
//!
//! These are two questions, and they are answered in different ways.
//!
//! *Membership* is in the cluster config, and changes only by consensus. The *voters* of one config
//! epoch, which are the members in its ring, decide the next by single-decree Paxos, with no
//! leader. Nobody broadcasts the result: every call and reply names its sender's config version,
//! and whoever is behind fetches the newer config.
//!
//! *Liveness* is each node's own opinion, from SWIM gossip and from its own calls. It only says
//! whom to ask first. It never moves data, so a wrong opinion costs time and nothing else.
//!
//! For example, to join, an empty node finds a member among its seeds (`discovery`). That member
//! checks the request (`admission`) and has a config decided in which the node is joining
//! (`proposer`). The others learn of it from the next message that they exchange (`calls`).
//!
//! # Invariants
//!
//! - Any config that a node holds has been decided, so it can be fetched from anyone.
//! - A node's config epoch never falls, and one epoch has one config. Only restored disks can break
//!   this. A founder that went on alone then takes its cluster's config, whatever the epochs. Other
//!   nodes whose configs have *forked* refuse each other's calls until the operator picks one.
//! - A promise or an acceptance is on disk before it is told.
//! - Clients' requests never wait for consensus.
//!
//! | File | Job |
//! |---|---|
//! | `local`, `view` | [`Cluster`]: this node's identity, and its copy of the config |
//! | `calls` | Calling members, and catching up with newer configs |
//! | `bundle` | One message to each node for the calls of a batch |
//! | `relayed` | One call for all the replicas of a far region |
//! | `acceptor`, `proposer` | The two roles of Paxos |
//! | `change`, `admission`, `upkeep` | What is proposed for operators, for joiners, and unasked |
//! | `discovery`, `join_state` | An empty node's search for a cluster |
//! | `release`, `upgrade`, `dismissal` | Raising the level after a rolling upgrade, and stopping nodes that missed it |
//! | `link`, `swim`, `watch` | Liveness |
//! | `sockets` | Finding a member whose name leads to its old address |
//! | `rotation` | Changing the cluster secret |
//! | `farewell` | Stopping a node without failing a request at any other |

mod acceptor;
mod admission;
mod bundle;
mod calls;
mod change;
mod discovery;
mod dismissal;
mod farewell;
mod join_state;
mod link;
mod local;
mod proposer;
mod relayed;
mod release;
mod rotation;
mod sockets;
mod swim;
mod upgrade;
mod upkeep;
mod view;
mod watch;

pub use acceptor::Phase;
pub use admission::admit;
pub use bundle::without_bundling;
pub use calls::{Calls, CatchUp, Failure};
pub use change::{Execution, Membership};
pub use discovery::{Arrival, Discovery};
pub use dismissal::{dismiss, is_outdated};
pub use farewell::{answer_farewell, bid_farewell, welcome_back};
pub use link::{OVERDUE, OpenForward};
pub use local::{Cluster, Observer, SecretKeeper};
pub use proposer::{ConfigProposer, vote};
pub use release::Release;
pub use rotation::{rotate_secret, take_rotation_step};
pub use swim::Swim;
pub use upgrade::{answer_ping, raise_level, require_level_2, upgrade_obstacles};
pub use upkeep::{finish_abandoned_proposals, keep_own_entry};
pub use view::View;
pub use watch::watch_peers;
