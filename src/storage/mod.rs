//! Bytes on one node's disk.

mod data_dir;
mod disk;
mod durable;
mod engine;
mod fjall;
mod layers;
mod log;
mod sled;
mod space;
mod table;
pub mod format;
mod memory;
mod store;

pub use disk::{Direction, Disk, DiskError, KeyRange, Visitor, Write};
pub use data_dir::{DataDir, OpenError};
pub use engine::EngineKind;
pub use memory::MemoryDisk;
pub use store::{Lane, Store};
