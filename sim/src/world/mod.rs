//! Virtual machines for real nodes: processes, disks, clocks and the network between them.
//!
//! All of it runs on one thread whose clock is paused, and jumps to the next timer whenever every
//! task waits. With all randomness drawn from the seed, a run is then a pure function of its seed
//! and script. Nothing here may read the real clock or iterate over a hash map.
//!
//! A machine lasts for the whole run, and keeps its disk. A process lasts from one start of its
//! node to the next crash. So `crash n1` drops every task of n1's process in mid-step, and
//! `start n1` gives a new process the same disk, with only what had been committed.
//!
//! | File | Job |
//! |---|---|
//! | `shape` | The size and tuning of the cluster at the start |
//! | `cluster` | All machines, and starting and crashing nodes on them |
//! | `machine` | What is known of one machine |
//! | `process` | A running node's tasks, wall clock and randomness |
//! | `watched` | What becomes of each request that a node is asked |
//! | `limited` | The limits of a token around each request |
//! | `disk` | A disk and its faults |
//! | `network` | Connections, calls and datagrams |
//! | `links` | The loss, delay and cuts that packets meet |
//! | `journal` | The trace hash, the marks and the timeline of a run |
//! | `samples` | Some of the messages, encoded |
//! | `tag` | Values that name the request which wrote them |

mod cluster;
mod disk;
mod journal;
mod layouts;
mod limited;
mod links;
mod machine;
mod network;
mod process;
mod samples;
mod shape;
mod tag;
mod watched;

pub use cluster::Cluster;
pub use disk::DiskState;
pub use journal::{Crash, Event, Health, Journal, Observations, VirtualTime};
pub use layouts::{Counts, attained};
pub use limited::LIMITED_REQUEST;
pub use links::LinkFaults;
pub use machine::{Machine, Membership, NodeOptions};
pub use process::{SECRET, START_WALL_TIME, Unanswered, capture_panics};
pub use samples::sample_messages;
pub use shape::ClusterShape;
pub use tag::{Content, Tag};

/// A machine's number, in order of first start.
pub type MachineId = usize;
