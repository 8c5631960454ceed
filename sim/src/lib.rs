//! A deterministic simulator that runs whole ringkv nodes under faults.
//!
//! A run is a [`Script`], written by a user or drawn from a seed. `play` acts it out on the virtual
//! machines of `world`, and keeps the clients' `history`. `check` then holds that history and the
//! disks to ringkv's promises. The same script always gives the same run, which its trace hash
//! shows, so any failure can be replayed and cut down to a few steps.
//!
//! ```
//! use ringkv_sim::{Run, Script};
//!
//! let script: Script = "cluster nodes=3\ncrash n1\nput k v\nget k -> v".parse().unwrap();
//! assert_eq!(Run::of(&script, None).failure(), None);
//! ```
//!
//! Each module imports only those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `rng`, `settings`, `violation` | Seeded randomness, a request's options, and the ways to fail |
//! | `tally` | How many answers were judged, and why the others were excused |
//! | `world` | Machines, processes, disks and the network |
//! | `typed` | Requests on sets, counters and the other types |
//! | `collections` | Requests on maps, sets and counters as whole keys, and their workloads |
//! | `redis` | A client of the Redis protocol |
//! | `loss` | What a destroyed or restored disk lost |
//! | `clock_bounds` | How far off a node's time can be |
//! | `features` | Requests on expiring locks, lists and sorted sets, on history, on cached items, and with tokens |
//! | `history` | What the clients sent, and what came back |
//! | `redis_log` | The same for Redis commands |
//! | `bank` | Transactions over several keys, and the log of them |
//! | `documents` | Queries, and the log of their answers |
//! | `downloads` | The content of large values, and what their readers got |
//! | `backups` | What a backup file holds |
//! | `waits` | What clients saw who waited for a change, an item or a message |
//! | `follower` | The copy of a namespace that a follower of its feed keeps |
//! | `workload` | How a client of one type chooses its next request |
//! | `script`, `generate` | The scenario language, and the script that a seed draws |
//! | `check` | The checkers |
//! | `play` | The operator and the clients |
//! | `timeline`, `run` | The explanation of a failure, and one whole run |
//! | `sweep`, `shrink`, `report`, `quorums`, `cli` | What the command does with runs |

mod rng;
mod settings;
mod tally;
mod violation;

mod world;

mod redis;
mod typed;

mod collections;
mod loss;

mod clock_bounds;
mod features;

mod history;
mod redis_log;
mod workload;

mod backups;
mod bank;
mod documents;
mod downloads;
mod waits;

mod script;

mod check;
mod follower;
mod generate;

mod play;
mod timeline;

mod run;

mod quorums;
mod report;
mod shrink;
mod sweep;

pub mod cli;

pub use generate::draw;
pub use run::Run;
pub use script::{Script, ScriptError};

/// For judging the history of a real cluster's clients.
///
/// Record each request in a [`History`](judge::History). Then give that to
/// [`answers`](judge::answers), and to [`outcome`](judge::outcome) with what the replicas have
/// converged on.
pub mod judge {
    pub use crate::check::{Agreed, Evidence, answers, outcome};
    pub use crate::history::{History, Kind, Moment, Op, Outcome, TypedOp};
    pub use crate::rng::Rng;
    pub use crate::settings::OpSettings as Settings;
    pub use crate::typed::{Completion, Invocation};
    pub use crate::violation::Violation;
    pub use crate::workload::Workload;
    pub use crate::world::{Tag, Unanswered};

    // Aliases, which programs that were written for release 1 import.
    pub use crate::history::TypedOp as Deed;
    pub use crate::rng::Rng as Dice;
    pub use crate::typed::{Completion as Told, Invocation as Task};
    pub use crate::workload::Workload as Trade;
}
