//! The file that says which format and engine a store has. Every release reads it before anything
//! else.

use std::fs;
use std::io;
use std::path::Path;

use super::engine_kind::EngineKind;
use super::files::sync_path;
use crate::config::Level;

pub(super) const FORMAT_FILE: &str = "format.toml";
const NEW_FORMAT_FILE: &str = "format.toml.new";

/// Creates or replaces the file. After a power cut it is the old one or the new one.
pub(super) fn write(store: &Path, format: Level, engine: EngineKind) -> io::Result<()> {
    let new = store.join(NEW_FORMAT_FILE);
    fs::write(&new, format!("format = {format}\nengine = \"{engine}\"\n"))?;
    sync_path(&new)?;
    fs::rename(&new, store.join(FORMAT_FILE))?;
    sync_path(store)
}
