//! Staying clear of a full disk, on which an engine can neither write nor open.
//!
//! Growth stops at a watermark, which leaves room for deletes and checkpoints. Since another program may
//! take that room, a file of ours holds some more in reserve. That program may also take at once whatever we
//! give up, so only a start and the log may use the reserve, and no more of it than they need.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs, statvfs};

const MIB: u64 = 1 << 20;

pub struct Space {
    reserve: File,
    /// The part of the reserve that is kept for the next start.
    kept: AtomicU64,
    watermark: u64,
    full: AtomicBool,
}

impl Space {
    pub fn open(store: &Path) -> io::Result<Self> {
        let reserve = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(store.join("reserve"))?;
        let kept = AtomicU64::new(reserve.metadata()?.len() / 2);
        Ok(Self {
            reserve,
            kept,
            watermark: watermark(store)?,
            full: AtomicBool::new(false),
        })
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
        let missing = self
            .reserve_bytes()
            .saturating_sub(self.reserve.metadata()?.len());
        let free = self.free()?;
        let full = free < self.watermark + missing;
        match (self.full.swap(full, Relaxed), full) {
            (false, true) => {
                tracing::warn!(free, needed = self.watermark + missing, "the disk is full")
            }
            (true, false) => tracing::info!(free, "the disk has room again"),
            _ => {}
        }
        if missing > 0 && !full {
            self.fill(self.reserve_bytes())
        } else {
            Ok(())
        }
    }

    /// Fails unless so many bytes are free.
    pub fn require(&self, bytes: u64) -> io::Result<()> {
        if self.free()? < bytes {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    /// Lends the whole reserve to `start` unless so many bytes are free, and takes back what is left of it.
    pub fn lend(&self, bytes: u64, start: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if self.free()? >= bytes {
            return start();
        }
        // Whether the room suffices is for `start` to say.
        let _ = self.shrink(0);
        let started = start();
        // The filesystem needs some blocks of its own.
        let _ = self.fill(
            self.free()?
                .saturating_sub(MIB / 4)
                .min(self.reserve_bytes()),
        );
        started
    }

    /// Gives up so much of the reserve, as far as it is not kept for the next start.
    pub fn draw(&self, bytes: u64) -> io::Result<()> {
        let held = self.reserve.metadata()?.len();
        self.shrink(
            held.saturating_sub(bytes)
                .max(self.kept.load(Relaxed))
                .min(held),
        )
    }

    fn reserve_bytes(&self) -> u64 {
        (self.watermark / 2).min(32 * MIB)
    }

    fn fill(&self, bytes: u64) -> io::Result<()> {
        self.kept.store(bytes / 2, Relaxed);
        Ok(fallocate(&self.reserve, FallocateFlags::empty(), 0, bytes)?)
    }

    fn shrink(&self, bytes: u64) -> io::Result<()> {
        self.reserve.set_len(bytes)?;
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
        Ok(if out_of_inodes {
            0
        } else {
            stats.f_bavail.saturating_mul(stats.f_frsize)
        })
    }
}

/// How much is kept free on the filesystem that holds `path`.
pub fn watermark(path: &Path) -> io::Result<u64> {
    let stats = statvfs(path)?;
    let size = stats.f_blocks.saturating_mul(stats.f_frsize);
    Ok((size / 20).clamp(256 * MIB, 1024 * MIB).min(size / 4))
}
