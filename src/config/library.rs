//! Libraries of Lua functions, for the Redis protocol.

use std::sync::Arc;

use super::{ClusterConfig, check_label};
use crate::protocol::Library;
use crate::{Code, Error};

/// The config goes whole to every member in each epoch.
const MAX_BYTES: usize = 256 << 10;

impl ClusterConfig {
    /// With `None`, removes it.
    pub fn put_library(&mut self, name: &str, library: Option<&Library>) -> Result<(), Error> {
        check_label("the name of a library", name)?;
        self.libraries.remove(name);
        let Some(new) = library else { return Ok(()) };
        if let Some(taken) = self
            .libraries
            .values()
            .flat_map(|other| &other.functions)
            .find(|name| new.functions.contains(name))
        {
            return Err(Error::new(
                Code::Refused,
                format!("Function {taken} already exists"),
            ));
        }
        self.libraries.insert(name.into(), Arc::new(new.clone()));
        let size = |library: &Arc<Library>| {
            128 + library.source.len()
                + library
                    .functions
                    .iter()
                    .map(|name| 1 + name.len())
                    .sum::<usize>()
        };
        if self.libraries.values().map(size).sum::<usize>() > MAX_BYTES {
            return Err(Error::new(
                Code::TooLarge,
                "all libraries together may have 256 KiB",
            ));
        }
        Ok(())
    }
}
