//! A node's data directory: whose it is, who is using it, and how it comes to be.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Access;
use serde::Deserialize;

use super::Disk;
use super::durable::DurableDisk;
use super::engine::{EngineKind, if_found, sync_path};

const FORMAT: u32 = 1;
const STORE: &str = "store";
/// The store is built under this name and then renamed, so it is there whole or not at all.
const DRAFT: &str = ".store.new";
const MARKER: &str = "format.toml";
/// What a new directory may already hold, besides dot files.
const TOLERATED: [&str; 3] = ["lost+found", "secret", "ca.pem"];

/// An open data directory. No other can be opened on the same path until this one is closed or dropped.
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
    #[error("has format {0}, which is newer than this ringkv's format {FORMAT}: upgrade ringkv")]
    NewerFormat(u32),
    #[error("has a damaged {STORE}/{MARKER}: {0}")]
    DamagedMarker(String),
    #[error("cannot be opened: {0}")]
    Io(#[from] io::Error),
}

impl DataDir {
    /// Opens the directory, or creates it. With no `engine`, it is the recorded one or else the default.
    pub fn open(
        path: impl AsRef<Path>,
        engine: Option<EngineKind>,
        cache_bytes: u64,
    ) -> Result<Self, OpenError> {
        Self::open_with(path.as_ref(), engine, cache_bytes, u64::MAX)
    }

    /// With a low `log_limit`, a test meets checkpoints after a few writes.
    pub fn open_with(
        path: &Path,
        engine: Option<EngineKind>,
        cache_bytes: u64,
        log_limit: u64,
    ) -> Result<Self, OpenError> {
        let open = || {
            let lock = lock(path)?;
            let store = path.join(STORE);
            let engine = if store.is_dir() {
                check(&store, engine)?
            } else {
                create(path, engine)?
            };
            // An earlier process may have died just after renaming the draft.
            lock.sync_all()?;
            let disk = DurableDisk::open(
                &store,
                engine,
                cache_bytes,
                log_limit.min(engine.table_bytes()),
            )?;
            Ok(Self {
                path: path.into(),
                engine,
                disk: Arc::new(disk),
                lock,
            })
        };
        open().map_err(|cause| OpenError {
            path: path.into(),
            cause,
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

/// The lock is on the directory itself, so taking it changes nothing.
fn lock(path: &Path) -> Result<File, Cause> {
    if path.exists() && !path.is_dir() {
        return Err(Cause::NotADirectory);
    }
    let absolute = std::path::absolute(path)?;
    let missing = absolute
        .ancestors()
        .take_while(|directory| !directory.exists())
        .count();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(Cause::Unwritable)?;
    absolute
        .ancestors()
        .skip(1)
        .take(missing)
        .try_for_each(sync_path)?;
    rustix::fs::access(path, Access::WRITE_OK).map_err(|errno| Cause::Unwritable(errno.into()))?;
    let directory = File::open(path)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(Cause::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn check(store: &Path, asked: Option<EngineKind>) -> Result<EngineKind, Cause> {
    #[derive(Deserialize)]
    struct Marker {
        format: u32,
        /// A newer format may name an engine that we do not know, or none.
        #[serde(default)]
        engine: String,
    }
    let bytes = if_found(fs::read(store.join(MARKER)))?
        .ok_or(Cause::DamagedMarker("it is missing".into()))?;
    let marker: Marker =
        toml::from_slice(&bytes).map_err(|error| Cause::DamagedMarker(error.message().into()))?;
    match marker.format {
        FORMAT => {}
        0 => return Err(Cause::DamagedMarker("there is no format 0".into())),
        newer => return Err(Cause::NewerFormat(newer)),
    }
    let recorded = marker
        .engine
        .parse::<EngineKind>()
        .map_err(|error| Cause::DamagedMarker(error.to_string()))?;
    // An engine would quietly start empty, under logs that hold only the latest writes.
    if !store.join(recorded.to_string()).is_dir() {
        return Err(Cause::DamagedMarker(format!(
            "it names {recorded}, but {STORE}/{recorded} is missing"
        )));
    }
    match asked {
        Some(asked) if asked != recorded => Err(Cause::OtherEngine { recorded, asked }),
        _ => Ok(recorded),
    }
}

fn create(path: &Path, engine: Option<EngineKind>) -> Result<EngineKind, Cause> {
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !TOLERATED.contains(&name.as_str()) {
            return Err(Cause::Foreign(name));
        }
    }
    let (engine, draft) = (engine.unwrap_or_default(), path.join(DRAFT));
    if_found(fs::remove_dir_all(&draft))?;
    DirBuilder::new()
        .mode(0o700)
        .create(&draft)
        .map_err(Cause::Unwritable)?;
    fs::write(
        draft.join(MARKER),
        format!("format = {FORMAT}\nengine = \"{engine}\"\n"),
    )?;
    sync_path(&draft.join(MARKER))?;
    DurableDisk::create(&draft, engine)?;
    fs::rename(&draft, path.join(STORE))?;
    Ok(engine)
}
