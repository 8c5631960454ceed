//! The choice of engine, and what depends on it.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::cached::Cached;
use super::engine::Engine;
use super::filtered::Filtered;
use super::fjall::Fjall;
use super::sled::Sled;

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
    /// Opens the engine in its own directory under `store`, or creates it there. Reads pass the
    /// Bloom filter and then the value cache before they reach it.
    pub(super) fn open(self, store: &Path, cache_bytes: u64) -> io::Result<Box<dyn Engine>> {
        let path = store.join(self.to_string());
        // The engine's page cache and our value cache get half of the memory each.
        let half_cache = cache_bytes / 2;

        let engine: Box<dyn Engine> = match self {
            Self::Sled => Box::new(Sled::open(&path, half_cache)?),
            Self::Fjall => Box::new(Fjall::open(&path, half_cache)?),
        };
        let cached = Box::new(Cached::new(engine, half_cache));
        Ok(Box::new(Filtered::open(store, cached)?))
    }

    /// The free space that opening needs. sled rewrites its snapshot and parts of its file.
    pub(super) fn opening_bytes(self, watermark: u64) -> u64 {
        match self {
            Self::Sled => (watermark / 2).min(64 << 20),
            Self::Fjall => 1 << 20,
        }
    }

    /// How much one checkpoint should give the engine. Larger checkpoints save work, but commits
    /// wait for one that falls behind, and sled's are slower.
    pub(super) fn checkpoint_bytes(self) -> u64 {
        match self {
            Self::Sled => 16 << 20,
            Self::Fjall => 40 << 20,
        }
    }
}
