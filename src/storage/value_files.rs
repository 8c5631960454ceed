//! Long values in files of their own. An engine's entry for one is empty.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use ring::digest::{SHA256, digest};

use super::files::{if_found, sync_path};

/// Files are synced in groups of at most so many, and so many bytes. Commits are paced by the entries that
/// a checkpoint has taken, and share the disk with it, so they would stall if it left all its syncs to the end.
const MAX_UNSYNCED_FILES: usize = 32;
const MAX_UNSYNCED_BYTES: usize = 1 << 20;

pub(super) struct ValueFiles(PathBuf);

/// The changes of one checkpoint.
pub(super) struct FileWriter<'a> {
    files: &'a ValueFiles,
    unsynced: Vec<PathBuf>,
    unsynced_bytes: usize,
}

impl ValueFiles {
    /// The caller syncs the parent of the directory.
    pub fn open(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        Ok(Self(directory.into()))
    }

    /// Reads a value whose entry was empty. `read_entry` is asked if there is no file, as when a checkpoint has
    /// just deleted or shortened the value. It gives `Some(None)` for an entry that is still empty.
    pub fn read(
        &self,
        key: &[u8],
        read_entry: impl FnOnce() -> io::Result<Option<Option<Bytes>>>,
    ) -> io::Result<Option<Bytes>> {
        if let Some(value) = if_found(fs::read(self.path(key)))? {
            return Ok(Some(value.into()));
        }
        let read_again = || fs::read(self.path(key)).map(Bytes::from);
        read_entry()?
            .map(|inline| inline.map_or_else(read_again, Ok))
            .transpose()
    }

    pub fn length(&self, key: &[u8]) -> io::Result<u64> {
        Ok(if_found(fs::metadata(self.path(key)))?.map_or(0, |file| file.len()))
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(fs::read_dir(&self.0)?.next().is_none())
    }

    pub fn writer(&self) -> FileWriter<'_> {
        FileWriter {
            files: self,
            unsynced: Vec::new(),
            unsynced_bytes: 0,
        }
    }

    fn path(&self, key: &[u8]) -> PathBuf {
        self.0
            .join(BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, key)))
    }
}

impl FileWriter<'_> {
    /// Replaces a value's file in one rename, so that a reader never sees part of it.
    pub fn write(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let temporary = self.files.0.join(".new");
        let path = self.files.path(key);
        fs::write(&temporary, value)?;
        fs::rename(&temporary, &path)?;

        self.unsynced.push(path);
        self.unsynced_bytes += value.len();
        if self.unsynced.len() >= MAX_UNSYNCED_FILES || self.unsynced_bytes >= MAX_UNSYNCED_BYTES {
            self.sync_files()?;
        }
        Ok(())
    }

    /// The key's entry must have been changed first.
    pub fn remove(&mut self, key: &[u8]) -> io::Result<()> {
        if_found(fs::remove_file(self.files.path(key))).map(drop)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.sync_files()?;
        sync_path(&self.files.0)
    }

    fn sync_files(&mut self) -> io::Result<()> {
        self.unsynced_bytes = 0;
        self.unsynced
            .drain(..)
            .try_for_each(|path| sync_path(&path))
    }
}
