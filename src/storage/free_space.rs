//! Staying clear of a full disk, on which an engine can neither write nor open.
//!
//! The disk counts as full once its free space falls below a *watermark*. Writes that grow the data
//! then stop, which leaves room for deletes and checkpoints.
//!
//! Another program may take that room, so a *reserve* file holds some more. That program may also
//! take at once whatever we release. So only opening the engine and appending to the write-ahead
//! log may use the reserve, and no more of it than they need.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs, statvfs};

const MIB: u64 = 1 << 20;

pub struct FreeSpace {
    reserve: File,
    /// How many bytes of the reserve the log may not use, so that the node can still restart.
    kept_for_start: AtomicU64,
    watermark: u64,
    full: AtomicBool,
    /// The free bytes at the last [`Self::refresh`].
    last_free: AtomicU64,
}

impl FreeSpace {
    pub fn open(store: &Path) -> io::Result<Self> {
        let reserve = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(store.join("reserve"))?;
        let kept_for_start = AtomicU64::new(reserve.metadata()?.len() / 2);
        Ok(Self {
            reserve,
            kept_for_start,
            watermark: watermark(store)?,
            full: AtomicBool::new(false),
            last_free: AtomicU64::new(0),
        })
    }

    pub fn watermark(&self) -> u64 {
        self.watermark
    }

    /// Whether the disk was full at the last [`Self::refresh`].
    pub fn is_full(&self) -> bool {
        self.full.load(Relaxed)
    }

    /// A quarter of what is free, since the logs and the engine each hold a copy. The least is what
    /// the reserve file can give to the log.
    pub fn overdraft_limit(&self) -> u64 {
        (self.last_free.load(Relaxed) / 4).clamp(MIB, 64 * MIB)
    }

    /// Measures the free space, and refills the reserve if there is room for it.
    pub fn refresh(&self) -> io::Result<()> {
        let missing = self
            .full_reserve_bytes()
            .saturating_sub(self.reserve.metadata()?.len());
        let free = self.free()?;
        self.last_free.store(free, Relaxed);
        let full = free < self.watermark + missing;
        match (self.full.swap(full, Relaxed), full) {
            (false, true) => {
                tracing::warn!(free, needed = self.watermark + missing, "the disk is full")
            }
            (true, false) => tracing::info!(free, "the disk has room again"),
            _ => {}
        }
        if missing > 0 && !full {
            self.grow_reserve(self.full_reserve_bytes())
        } else {
            Ok(())
        }
    }

    /// Fails unless `bytes` are free.
    pub fn require(&self, bytes: u64) -> io::Result<()> {
        if self.free()? < bytes {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    /// Runs `work`. If fewer than `bytes` are free, it releases the whole reserve first, and
    /// afterwards takes back as much as is left.
    pub fn lend_reserve(
        &self,
        bytes: u64,
        work: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if self.free()? >= bytes {
            return work();
        }
        // If this fails, the room may still suffice, which `work` will show.
        let _ = self.shrink_reserve(0);
        let result = work();
        // The filesystem needs some blocks of its own.
        let available = self.free()?.saturating_sub(MIB / 4);
        let _ = self.grow_reserve(available.min(self.full_reserve_bytes()));
        result
    }

    /// Releases up to `bytes` of the reserve, but not the part that is kept for the next start.
    pub fn release_reserve(&self, bytes: u64) -> io::Result<()> {
        let held = self.reserve.metadata()?.len();
        let minimum = self.kept_for_start.load(Relaxed).min(held);
        self.shrink_reserve(held.saturating_sub(bytes).max(minimum))
    }

    fn full_reserve_bytes(&self) -> u64 {
        (self.watermark / 2).min(32 * MIB)
    }

    fn grow_reserve(&self, bytes: u64) -> io::Result<()> {
        self.kept_for_start.store(bytes / 2, Relaxed);
        Ok(fallocate(&self.reserve, FallocateFlags::empty(), 0, bytes)?)
    }

    fn shrink_reserve(&self, bytes: u64) -> io::Result<()> {
        self.reserve.set_len(bytes)?;
        // ext4 hands out freed blocks only after its journal has the change.
        self.reserve.sync_all()
    }

    /// The size of the filesystem, in bytes.
    pub fn size(&self) -> io::Result<u64> {
        let stats = fstatvfs(&self.reserve)?;
        Ok(stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    /// The bytes that we can still write. Without a free inode, that is none.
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
