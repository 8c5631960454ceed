//! Filesystem calls that several parts of storage share.

use std::fs::File;
use std::io;
use std::path::Path;

/// Makes a file's contents, or a directory's names, safe from a power cut.
pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Turns "not found" into `None`, for a file that may be absent.
pub(super) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
