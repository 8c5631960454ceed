//! Writes a file under a temporary name, so that it replaces the old one only once it is complete.

use std::fs::File;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::cli::failure::Failure;

/// A temporary file beside `path`. It is deleted unless it is given to [`commit`].
pub fn create(path: &Path) -> Result<NamedTempFile, Failure> {
    if path.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(Failure::Other(format!(
            "cannot write {}: it is no plain file",
            path.display()
        )));
    }
    NamedTempFile::with_prefix_in(".ringkv-", directory_of(path)).map_err(|cause| {
        Failure::Other(format!("cannot write {}: {}", path.display(), cause.kind()))
    })
}

/// Renames the file to `path`, durably.
pub fn commit(file: NamedTempFile, path: &Path) -> std::io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory_of(path))?.sync_all()
}

fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
