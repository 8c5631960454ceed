//! Where a backup or an export is written.
//!
//! A plain file is written under a temporary name, so that it replaces the old one only once it is
//! complete. A link is followed and stays. A pipe, a device and the standard output get a stream.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::cli::failure::Failure;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub enum Destination {
    Stream(File),
    /// The file is deleted unless it is committed.
    Replacement {
        file: NamedTempFile,
        path: PathBuf,
    },
}

impl Destination {
    /// `-` is the standard output.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        Self::try_open(path).map_err(|cause| {
            Failure::Other(format!("cannot write {}: {}", path.display(), cause.kind()))
        })
    }

    /// Makes a plain file durable under its name.
    pub fn commit(self) -> io::Result<()> {
        match self {
            Self::Stream(_) => Ok(()),
            Self::Replacement { file, path } => {
                file.as_file().sync_all()?;
                file.persist(&path)?;
                File::open(directory_of(&path))?.sync_all()
            }
        }
    }

    fn try_open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stream(
                io::stdout().as_fd().try_clone_to_owned()?.into(),
            ));
        }
        match plain_file_at(path)? {
            Some(path) => {
                let file = NamedTempFile::with_prefix_in(".ringkv-", directory_of(&path))?;
                Ok(Self::Replacement { file, path })
            }
            None => File::options().append(true).open(path).map(Self::Stream),
        }
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Stream(stream) => stream.write(bytes),
            Self::Replacement { file, .. } => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The name that the path leads to, if that is a plain file's or is free.
fn plain_file_at(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let directory = directory_of(&path).canonicalize()?;
        match path.symlink_metadata() {
            // `/dev/stdout` leads here. It stands for an open file, which others may write to as well.
            Ok(_) if directory.starts_with("/proc") => return Ok(None),
            Ok(found) if found.is_symlink() => path = directory.join(fs::read_link(&path)?),
            Ok(found) => return Ok(found.is_file().then_some(path)),
            Err(_) => return Ok(Some(path)),
        }
    }
    // To open it gives the error.
    Ok(None)
}

fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
