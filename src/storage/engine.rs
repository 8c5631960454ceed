//! What an engine must do: hold a large ordered map, and take changes to it in bulk.

use std::fs::File;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, io};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::cached::Cached;
use super::filtered::Filtered;
use super::fjall::Fjall;
use super::sled::Sled;
use super::table::Entries;
use super::{Direction, KeyRange, Visitor};

/// The library that holds a node's data. It is chosen once, with the data directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EngineKind {
    /// A B-tree on log-structured pages.
    #[default]
    Sled,
    /// A log-structured merge tree.
    Fjall,
}

#[derive(Debug, thiserror::Error)]
#[error("unknown engine {0:?}: use sled or fjall")]
pub struct UnknownEngine(String);

impl FromStr for EngineKind {
    type Err = UnknownEngine;

    fn from_str(name: &str) -> Result<Self, UnknownEngine> {
        match name {
            "sled" => Ok(Self::Sled),
            "fjall" => Ok(Self::Fjall),
            _ => Err(UnknownEngine(name.into())),
        }
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Sled => "sled",
            Self::Fjall => "fjall",
        })
    }
}

impl EngineKind {
    /// Opens the engine in its own directory under `store`, or creates it there.
    pub(super) fn open(self, store: &Path, cache_bytes: u64) -> io::Result<Box<dyn Engine>> {
        let (path, half) = (store.join(self.to_string()), cache_bytes / 2);
        let engine: Box<dyn Engine> = match self {
            Self::Sled => Box::new(Sled::open(&path, half)?),
            Self::Fjall => Box::new(Fjall::open(&path, half)?),
        };
        Ok(Box::new(Filtered::open(
            store,
            Box::new(Cached::new(engine, half)),
        )?))
    }

    /// The free space that opening needs. sled rewrites its snapshot and parts of its file.
    pub(super) fn opening_bytes(self, watermark: u64) -> u64 {
        match self {
            Self::Sled => (watermark / 2).min(64 << 20),
            Self::Fjall => 1 << 20,
        }
    }

    /// How much the engine likes to take at once. More saves work, but writes wait for a
    /// checkpoint that falls behind, and sled's take longer.
    pub(super) fn table_bytes(self) -> u64 {
        match self {
            Self::Sled => 16 << 20,
            Self::Fjall => 40 << 20,
        }
    }
}

pub(super) trait Engine: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// The range is not empty.
    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> io::Result<()>;

    /// Applies the entries, and returns once they are safe from a power cut. A crash or an error may
    /// leave any part of them applied: the engine is then opened anew and given the same entries first.
    fn absorb(&self, entries: &mut Entries) -> io::Result<()>;

    /// Gives back the space of overwritten and removed values, if that takes at most `room` for a while.
    /// This may be slow, and is asked only of an engine on a full disk.
    fn reclaim(&self, _room: u64) -> io::Result<()> {
        Ok(())
    }

    /// Whether work on the engine's own threads has failed, so that it must be opened anew.
    fn has_failed(&self) -> bool {
        false
    }
}

/// Makes a file's contents, or a directory's names, safe from a power cut.
pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// For a file that may already be gone.
pub(super) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
