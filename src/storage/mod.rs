//! Bytes on one node's disk.

mod cached;
mod data_dir;
mod disk;
mod durable;
mod engine;
mod filter;
mod filtered;
mod fjall;
pub mod format;
mod layers;
mod log;
mod memory;
mod sled;
mod space;
mod store;
mod table;
#[cfg(test)]
mod tests;

pub use data_dir::DataDir;
pub use disk::{Direction, Disk, DiskError, DiskSpace, KeyRange, Visitor, Write};
pub use engine::EngineKind;
pub use memory::MemoryDisk;
pub use store::{Growth, Store, Stripe};
