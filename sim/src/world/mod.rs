//! Virtual machines for real nodes: processes, disks, clocks and the network between them.
//!
//! All of it runs on one thread whose clock is paused, and jumps to the next timer whenever every task
//! waits. With randomness drawn from the seed, a run is then a pure function of its seed and script.

mod cluster;
mod disk;
mod journal;
mod links;
mod network;
mod process;
mod tag;

pub use cluster::{Cluster, Entrance, Machine, Standing};
pub use disk::DiskState;
pub use journal::{Condition, Event, Journal, Notes, VirtualTime};
pub use links::Weather;
pub use process::{EPOCH, Unanswered, capture_panics};
pub use tag::Tag;

/// A machine's number, in order of first start.
pub type Place = usize;
