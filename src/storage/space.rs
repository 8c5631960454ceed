//! Staying clear of a full disk, on which an engine can neither write nor open.
//!
//! Growth stops at a watermark, which leaves room for deletes and checkpoints. Since another program may
//! take that room, a file of ours holds some more in reserve.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs, statvfs};

const MIB: u64 = 1 << 20;

pub struct Space {
    reserve: File,
    watermark: u64,
    full: AtomicBool,
}

impl Space {
    pub fn open(store: &Path) -> io::Result<Self> {
        let reserve = File::options().write(true).create(true).truncate(false).open(store.join("reserve"))?;
        Ok(Self { reserve, watermark: watermark(store)?, full: AtomicBool::new(false) })
    }

    pub fn watermark(&self) -> u64 {
        self.watermark
    }

    /// As of the last [`Self::refresh`].
    pub fn is_full(&self) -> bool {
        self.full.load(Relaxed)
    }

    /// Looks at the disk again, and takes the reserve back if there is room for it.
    pub fn refresh(&self) -> io::Result<()> {
        let reserve_bytes = (self.watermark / 2).min(32 * MIB);
        let missing = reserve_bytes.saturating_sub(self.reserve.metadata()?.len());
        let free = self.free()?;
        let full = free < self.watermark + missing;
        match (self.full.swap(full, Relaxed), full) {
            (false, true) => tracing::warn!(free, needed = self.watermark + missing, "the disk is full"),
            (true, false) => tracing::info!(free, "the disk has room again"),
            _ => {}
        }
        if missing > 0 && !full {
            fallocate(&self.reserve, FallocateFlags::empty(), 0, reserve_bytes)?;
        }
        Ok(())
    }

    /// Fails unless so many bytes are free, if need be by giving up the reserve.
    pub fn claim(&self, bytes: u64) -> io::Result<()> {
        if self.free()? < bytes {
            self.release_reserve()?;
        }
        if self.free()? < bytes { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    pub fn release_reserve(&self) -> io::Result<()> {
        self.reserve.set_len(0)?;
        // ext4 hands out freed blocks only after its journal has the change.
        self.reserve.sync_all()
    }

    pub fn size(&self) -> io::Result<u64> {
        let stats = fstatvfs(&self.reserve)?;
        Ok(stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    pub fn free(&self) -> io::Result<u64> {
        let stats = fstatvfs(&self.reserve)?;
        let out_of_inodes = stats.f_files > 0 && stats.f_favail == 0;
        Ok(if out_of_inodes { 0 } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
    }
}

/// How much is kept free on the filesystem that holds `path`.
pub fn watermark(path: &Path) -> io::Result<u64> {
    let stats = statvfs(path)?;
    let size = stats.f_blocks.saturating_mul(stats.f_frsize);
    Ok((size / 20).clamp(256 * MIB, 1024 * MIB).min(size / 4))
}
