//! Bytes on one node's disk.

mod disk;
mod store;

pub use disk::{Direction, Disk, DiskError, KeyRange, Visitor, Write};
