//! The edit that loads or removes a library of Lua functions, for the Redis protocol.

use std::sync::Arc;

use crate::config::{ClusterConfig, check_label};
use crate::protocol::Library;
use crate::{Code, Error};

impl ClusterConfig {
    /// The size of all libraries together. It is small because every member is sent the entire config
    /// in each epoch.
    pub const MAX_LIBRARY_BYTES: usize = 256 << 10;

    /// Adds or replaces a library. With `None`, removes it.
    pub fn put_library(&mut self, name: &str, library: Option<&Library>) -> Result<(), Error> {
        check_label("the name of a library", name)?;
        self.libraries.remove(name);
        let Some(library) = library else {
            return Ok(());
        };

        let mut functions = self.libraries.values().flat_map(|other| &other.functions);
        if let Some(taken) = functions.find(|function| library.functions.contains(function)) {
            let detail = format!("Function {taken} already exists");
            return Err(Error::new(Code::Refused, detail));
        }

        self.libraries
            .insert(name.into(), Arc::new(library.clone()));
        let total: usize = self.libraries.values().map(|library| size(library)).sum();
        if total > Self::MAX_LIBRARY_BYTES {
            let detail = "all libraries together may have 256 KiB";
            return Err(Error::new(Code::TooLarge, detail));
        }
        Ok(())
    }
}

/// Roughly the bytes that a library adds to the config.
fn size(library: &Library) -> usize {
    const OVERHEAD: usize = 128;
    let names: usize = library.functions.iter().map(|name| 1 + name.len()).sum();
    OVERHEAD + library.source.len() + names
}
