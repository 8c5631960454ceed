//! A node's data directory: creating it, checking its format, and locking out other processes.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Access;
use serde::Deserialize;

use super::disk::Disk;
use super::durable::DurableDisk;
use super::engine_kind::EngineKind;
use super::files::{if_found, sync_path};
use super::format_file::{self, FORMAT_FILE};
use crate::config::Level;

const STORE: &str = "store";
/// The store is built under this name and then renamed, so it is there whole or not at all.
const NEW_STORE: &str = ".store.new";

/// What a new directory may already hold, besides dot files.
const TOLERATED: [&str; 3] = ["lost+found", "secret", "ca.pem"];

/// An open data directory. No other can be opened on the same path until this one is closed or
/// dropped.
pub struct DataDir {
    path: PathBuf,
    engine: EngineKind,
    disk: Arc<DurableDisk>,
    lock: File,
}

#[derive(Debug, thiserror::Error)]
#[error("the data directory {} {cause}", path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("is in use by another process")]
    InUse,
    #[error("is not a directory")]
    NotADirectory,
    #[error("is not writable: {0}")]
    Unwritable(io::Error),
    #[error("holds {0:?}, which is not ringkv's: choose an empty directory")]
    Foreign(String),
    #[error(
        "holds data of the engine {recorded}, not {asked}: leave the engine unset, or use a new directory"
    )]
    OtherEngine {
        recorded: EngineKind,
        asked: EngineKind,
    },
    #[error("has format {0}, which is newer than this ringkv's format {highest}: upgrade ringkv", highest = Level::HIGHEST)]
    NewerFormat(u32),
    #[error("has a damaged {STORE}/{FORMAT_FILE}: {0}")]
    DamagedFormatFile(String),
    #[error("cannot be opened: {0}")]
    Io(#[from] io::Error),
}

impl DataDir {
    /// Opens the directory, or creates it. With no `engine`, it is the recorded one or else the
    /// default.
    pub fn open(
        path: impl AsRef<Path>,
        engine: Option<EngineKind>,
        cache_bytes: u64,
    ) -> Result<Self, OpenError> {
        Self::open_with(path.as_ref(), engine, cache_bytes, u64::MAX)
    }

    /// Like [`Self::open`], with logs that are shorter by a random part of up to a third. Replicas get the same
    /// writes, and would otherwise all checkpoint at once, so that no quorum could do without a slow one.
    #[expect(
        clippy::disallowed_methods,
        reason = "real files lie outside the simulator"
    )]
    pub fn open_staggered(
        path: &Path,
        engine: Option<EngineKind>,
        cache_bytes: u64,
    ) -> Result<Self, OpenError> {
        let shorten = |usual: u64| usual - rand::random::<u64>() % (usual / 3);
        Self::open_limited(path, engine, cache_bytes, shorten)
    }

    /// Like [`Self::open`]. With a low `log_limit`, a test meets checkpoints after a few writes.
    pub fn open_with(
        path: &Path,
        engine: Option<EngineKind>,
        cache_bytes: u64,
        log_limit: u64,
    ) -> Result<Self, OpenError> {
        Self::open_limited(path, engine, cache_bytes, |usual| usual.min(log_limit))
    }

    /// `log_limit` is given the engine's usual one.
    fn open_limited(
        path: &Path,
        engine: Option<EngineKind>,
        cache_bytes: u64,
        log_limit: impl FnOnce(u64) -> u64,
    ) -> Result<Self, OpenError> {
        Self::try_open(path, engine, cache_bytes, log_limit).map_err(|cause| OpenError {
            path: path.into(),
            cause,
        })
    }

    fn try_open(
        path: &Path,
        engine: Option<EngineKind>,
        cache_bytes: u64,
        log_limit: impl FnOnce(u64) -> u64,
    ) -> Result<Self, Cause> {
        let lock = lock(path)?;
        let store = path.join(STORE);
        if !store.is_dir() {
            create(path, engine)?;
        }
        let StoreKind { format, engine } = check_format(&store, engine)?;
        // Make the store's name durable. An earlier process may have died just after renaming it.
        lock.sync_all()?;

        let log_limit = log_limit(engine.checkpoint_bytes());
        let disk = DurableDisk::open(&store, engine, format, cache_bytes, log_limit)?;
        Ok(Self {
            path: path.into(),
            engine,
            disk: Arc::new(disk),
            lock,
        })
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn engine(&self) -> EngineKind {
        self.engine
    }

    /// Waits for work that is under way and frees the directory. Later commits fail.
    pub fn close(self) {}
}

impl Drop for DataDir {
    fn drop(&mut self) {
        self.disk.close();
        // Closing is not enough while a child that is being started shares the descriptor.
        let _ = self.lock.unlock();
    }
}

/// Creates the directory if need be, and locks it. The lock is on the directory itself, so a
/// directory that is then refused stays unchanged.
fn lock(path: &Path) -> Result<File, Cause> {
    if path.exists() && !path.is_dir() {
        return Err(Cause::NotADirectory);
    }
    let absolute = std::path::absolute(path)?;
    let created_levels = absolute
        .ancestors()
        .take_while(|directory| !directory.exists())
        .count();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(Cause::Unwritable)?;
    // Each new directory's name is durable only once its parent is synced.
    absolute
        .ancestors()
        .skip(1)
        .take(created_levels)
        .try_for_each(sync_path)?;
    rustix::fs::access(path, Access::WRITE_OK).map_err(|errno| Cause::Unwritable(errno.into()))?;
    let directory = File::open(path)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(Cause::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// What a store's format file says.
struct StoreKind {
    format: Level,
    engine: EngineKind,
}

/// Checks that this release can open the store.
fn check_format(store: &Path, asked: Option<EngineKind>) -> Result<StoreKind, Cause> {
    #[derive(Deserialize)]
    struct FormatFile {
        format: u32,
        /// A newer format may name an engine that we do not know, or none.
        #[serde(default)]
        engine: String,
    }
    let bytes = if_found(fs::read(store.join(FORMAT_FILE)))?
        .ok_or(Cause::DamagedFormatFile("it is missing".into()))?;
    let file: FormatFile = toml::from_slice(&bytes)
        .map_err(|error| Cause::DamagedFormatFile(error.message().into()))?;
    let format = Level(file.format);
    if format < Level::FIRST {
        return Err(Cause::DamagedFormatFile("there is no format 0".into()));
    }
    if format > Level::HIGHEST {
        return Err(Cause::NewerFormat(file.format));
    }
    let recorded = file
        .engine
        .parse::<EngineKind>()
        .map_err(|error| Cause::DamagedFormatFile(error.to_string()))?;
    // An engine would quietly start empty, under logs that hold only the latest writes.
    if !store.join(recorded.to_string()).is_dir() {
        return Err(Cause::DamagedFormatFile(format!(
            "it names {recorded}, but {STORE}/{recorded} is missing"
        )));
    }
    match asked {
        Some(asked) if asked != recorded => Err(Cause::OtherEngine { recorded, asked }),
        _ => Ok(StoreKind {
            format,
            engine: recorded,
        }),
    }
}

/// Creates the store in an empty data directory, with the first format. It gets a later one
/// from the cluster that the node founds or joins.
fn create(path: &Path, engine: Option<EngineKind>) -> Result<(), Cause> {
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !TOLERATED.contains(&name.as_str()) {
            return Err(Cause::Foreign(name));
        }
    }
    let engine = engine.unwrap_or_default();
    let new_store = path.join(NEW_STORE);
    if_found(fs::remove_dir_all(&new_store))?;
    DirBuilder::new()
        .mode(0o700)
        .create(&new_store)
        .map_err(Cause::Unwritable)?;
    format_file::write(&new_store, Level::FIRST, engine)?;
    DurableDisk::create(&new_store, engine)?;
    Ok(fs::rename(&new_store, path.join(STORE))?)
}
