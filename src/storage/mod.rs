//! Bytes on one node's disk.

mod disk;
pub mod format;
mod memory;
mod store;

pub use disk::{Direction, Disk, DiskError, KeyRange, Visitor, Write};
pub use memory::MemoryDisk;
pub use store::{Lane, Store};
