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

use bytes::Bytes;
use sled::IVec;

use super::direction::Direction;
use super::disk::{KeyRange, Visitor};
use super::engine::{Engine, KeyVisitor};
use super::files::{if_found, sync_path};
use super::memtable::Entries;
use super::value_files::ValueFiles;

const SEGMENT_BYTES: usize = 4 << 20;
/// A longer value goes to a file of its own.
const INLINE_BYTES: usize = 16 << 10;
/// Follows every value that is stored in the tree, so that an empty entry can mean "in a file".
const INLINE_TAG: u8 = 1;
/// sled counts a page by its size on disk, and takes about this many times as much memory.
const CACHE_OVERRUN: u64 = 3;

pub struct Sled {
    tree: sled::Db,
    path: PathBuf,
    files: ValueFiles,
    /// sled's `db` file. We keep it open from the start, because a sync reports only the write
    /// errors that happened after its descriptor was opened.
    pages: File,
    /// Whether the last `ingest` may have been cut short.
    interrupted: AtomicBool,
}

impl Sled {
    pub fn open(path: &Path, cache_bytes: u64) -> io::Result<Self> {
        let files = ValueFiles::open(&path.join("values"))?;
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
            files,
            pages,
            interrupted: AtomicBool::new(true),
        };
        sled.tree.flush()?;
        sled.sync_pages()?;
        sync_path(&path.join("conf"))?;
        sync_path(path)?;
        Ok(sled)
    }

    /// Reads a value whose entry in the tree was empty.
    fn read_file(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let inline = |entry: IVec| (!entry.is_empty()).then(|| inline_value(entry));
        self.files.read(key, || Ok(self.tree.get(key)?.map(inline)))
    }

    fn apply(&self, entries: &mut Entries) -> io::Result<()> {
        // An interrupted checkpoint may have changed a key's entry but not yet removed its file.
        let may_have_stray_files =
            self.interrupted.swap(false, Relaxed) && !self.files.is_empty()?;
        let mut files = self.files.writer();
        let mut entry = Vec::new();
        let mut synced_segment = self.written_segment();

        for (key, value) in entries {
            let long_value = value.filter(|value| value.len() > INLINE_BYTES);
            entry.clear();
            if let Some(value) = long_value {
                files.write(key, value)?;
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
                files.remove(key)?;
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
        files.sync()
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
            Some(entry) if entry.is_empty() => self.files.length(key)?,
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
