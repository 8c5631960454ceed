//! sled as an engine.
//!
//! sled never asks the disk to keep what it writes: on Linux even `flush` stops at
//! `sync_file_range`. So we sync its files ourselves. It also rewrites a whole page, some 16
//! entries, when one of them changes, so a long value lives in a file of its own and leaves only an
//! empty entry in the tree.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use sled::IVec;

use super::direction::Direction;
use super::disk::{KeyRange, Visitor};
use super::engine::{Engine, KeyVisitor};
use super::files::{if_found, sync_path};
use super::memtable::Entries;

const SEGMENT_BYTES: usize = 4 << 20;
/// A longer value goes to a file of its own.
const INLINE_BYTES: usize = 16 << 10;
/// A checkpoint syncs its value files in groups of this many. Commits are paced by the entries that
/// it has taken, so they would stall if it left all its syncs to the end.
const MAX_UNSYNCED_FILES: usize = 32;
/// Follows every value that is stored in the tree, so that an empty entry can mean "in a file".
const INLINE_TAG: u8 = 1;
/// sled counts a page by its size on disk, and takes about this many times as much memory.
const CACHE_OVERRUN: u64 = 3;

pub struct Sled {
    tree: sled::Db,
    path: PathBuf,
    /// sled's `db` file. We keep it open from the start, because a sync reports only the write
    /// errors that happened after its descriptor was opened.
    pages: File,
    /// Whether the last `ingest` may have been cut short.
    interrupted: AtomicBool,
}

impl Sled {
    pub fn open(path: &Path, cache_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(path.join("values"))?;
        let pages = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path.join("db"))?;
        wait_for_lock(&pages)?;
        // Recovery writes a snapshot, which must not describe pages that a power cut could still
        // take.
        pages.sync_data()?;
        let tree = sled::Config::new()
            .path(path)
            .cache_capacity((cache_bytes / CACHE_OVERRUN).max(1 << 20))
            .segment_size(SEGMENT_BYTES)
            .flush_every_ms(None)
            .open()?;
        let sled = Self {
            tree,
            path: path.into(),
            pages,
            interrupted: AtomicBool::new(true),
        };
        sled.tree.flush()?;
        sled.sync_pages()?;
        sync_path(&path.join("conf"))?;
        sync_path(path)?;
        Ok(sled)
    }

    fn value_path(&self, key: &[u8]) -> PathBuf {
        self.path
            .join("values")
            .join(BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, key)))
    }

    /// Reads a value whose entry in the tree was empty.
    fn read_file(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        if let Some(value) = if_found(fs::read(self.value_path(key)))? {
            return Ok(Some(value.into()));
        }
        // A checkpoint has just deleted or shortened the value, unless the file was lost.
        match self.tree.get(key)? {
            Some(entry) if entry.is_empty() => Ok(Some(fs::read(self.value_path(key))?.into())),
            entry => Ok(entry.map(inline_value)),
        }
    }

    fn apply(&self, entries: &mut Entries) -> io::Result<()> {
        // An interrupted checkpoint may have changed a key's entry but not yet removed its file.
        let may_have_stray_files =
            self.interrupted.swap(false, Relaxed) && self.has_value_files()?;
        let mut unsynced_files = Vec::new();
        let mut entry = Vec::new();
        let mut synced_segment = self.written_segment();

        for (key, value) in entries {
            let long_value = value.filter(|value| value.len() > INLINE_BYTES);
            entry.clear();
            if let Some(value) = long_value {
                unsynced_files.push(self.write_file(key, value)?);
                if unsynced_files.len() == MAX_UNSYNCED_FILES {
                    unsynced_files
                        .drain(..)
                        .try_for_each(|path| sync_path(&path))?;
                }
            } else if let Some(value) = value {
                entry.extend_from_slice(value);
                entry.push(INLINE_TAG);
            }

            let old_entry = if value.is_some() {
                self.tree.insert(key, &entry[..])?
            } else {
                self.tree.remove(key)?
            };
            let was_in_file = old_entry.is_some_and(|old| old.is_empty());
            if long_value.is_none() && (may_have_stray_files || was_in_file) {
                if_found(fs::remove_file(self.value_path(key)))?;
            }

            // sled overwrites a dead segment two segments after the pages that replace it, and
            // assumes that those are on disk by then. So sync whenever it starts a new segment.
            let segment = self.written_segment();
            if segment != synced_segment {
                self.sync_pages()?;
                synced_segment = segment;
            }
        }

        self.tree.flush()?;
        self.sync_pages()?;
        unsynced_files.iter().try_for_each(|path| sync_path(path))?;
        sync_path(&self.path.join("values"))
    }

    fn has_value_files(&self) -> io::Result<bool> {
        Ok(fs::read_dir(self.path.join("values"))?.next().is_some())
    }

    /// Replaces a value's file in one rename, so that a reader never sees part of it. Returns its
    /// path, which is not synced yet.
    fn write_file(&self, key: &[u8], value: &[u8]) -> io::Result<PathBuf> {
        let temporary = self.path.join("values/.new");
        let path = self.value_path(key);
        fs::write(&temporary, value)?;
        fs::rename(&temporary, &path)?;
        Ok(path)
    }

    fn written_segment(&self) -> i64 {
        self.tree.context.pagecache.log.stable_offset() / SEGMENT_BYTES as i64
    }

    fn sync_pages(&self) -> io::Result<()> {
        // A page above a quarter of a segment becomes a blob. Only an index of very long keys is
        // that large.
        let blobs = self.path.join("blobs");
        for blob in fs::read_dir(&blobs)? {
            if_found(sync_path(&blob?.path()))?;
        }
        sync_path(&blobs)?;
        self.pages.sync_data()
    }
}

impl Engine for Sled {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        match self.tree.get(key)? {
            Some(entry) if entry.is_empty() => self.read_file(key),
            entry => Ok(entry.map(inline_value)),
        }
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()> {
        let mut entries = self.tree.range::<&[u8], _>(range);
        while let Some((key, entry)) = direction.next(&mut entries).transpose()? {
            let flow = match entry.split_last() {
                Some((_, value)) => Some(visit(&key, value)),
                None => self.read_file(&key)?.map(|value| visit(&key, &value)),
            };
            if flow.is_some_and(|flow| flow.is_break()) {
                break;
            }
        }
        Ok(())
    }

    fn length(&self, key: &[u8]) -> io::Result<u64> {
        Ok(match self.tree.get(key)? {
            Some(entry) if entry.is_empty() => {
                if_found(fs::metadata(self.value_path(key)))?.map_or(0, |file| file.len())
            }
            entry => entry.map_or(0, |entry| inline_value(entry).len() as u64),
        })
    }

    fn scan_keys(&self, visit: &mut KeyVisitor) -> io::Result<()> {
        for key in self.tree.iter().keys() {
            if visit(&key?).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn ingest(&self, entries: &mut Entries) -> io::Result<()> {
        let result = self.apply(entries);
        // Linux goes on showing pages that it failed to write. Recovery must see what the disk has.
        #[cfg(target_os = "linux")]
        if result.is_err() {
            let _ = rustix::fs::fadvise(&self.pages, 0, None, rustix::fs::Advice::DontNeed);
        }
        result
    }
}

fn inline_value(entry: IVec) -> Bytes {
    let length = entry.len() - 1;
    Bytes::from_owner(entry).slice(..length)
}

/// Waits up to 30 s for sled's file lock, which its threads hold a moment longer than the handle
/// that was dropped.
fn wait_for_lock(pages: &File) -> io::Result<()> {
    for _ in 0..3000 {
        if pages.try_lock().is_ok() {
            return pages.unlock();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(io::Error::other("sled's file is still locked"))
}
