//! The edits that create and drop an index.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::refuse;
use crate::config::{ClusterConfig, check_label};
use crate::document::Index;
use crate::protocol::{IndexDefinition, Storage};
use crate::{Code, Error};

/// Each costs every write to its namespace, and every member is sent them all in each epoch.
const MAX_OF_NAMESPACE: usize = 32;
const MAX_OF_CLUSTER: usize = 512;

impl ClusterConfig {
    /// Does nothing if the index is there already.
    pub fn create_index(
        &mut self,
        namespace: &str,
        name: &str,
        definition: &IndexDefinition,
    ) -> Result<(), Error> {
        check_label("the name of an index", name)?;
        let namespace = *self.find_namespace(namespace)?;
        if namespace.storage == Storage::Memory {
            return Err(Error::new(
                Code::Unsupported,
                "a memory namespace has no indexes",
            ));
        }
        if self.level.is_first() {
            return refuse("an index needs every member to have been upgraded");
        }
        // Both sides of a fork count the same epochs, so the definition goes into the serial too.
        let identity =
            rmp_serde::to_vec(&(self.epoch, name, definition)).expect("it encodes into memory");
        let index = Index::new(xxh3_64(&identity), definition.clone())?;

        let total: usize = self.indexes.values().map(|it| it.len()).sum();
        let indexes = self.indexes.entry(namespace.id).or_default();
        match indexes.get(name) {
            Some(old) if old.definition == *definition => Ok(()),
            Some(_) => refuse(&format!(
                "the index `{name}` has another definition; drop it first, or use a new name"
            )),
            None if indexes.len() >= MAX_OF_NAMESPACE || total >= MAX_OF_CLUSTER => {
                refuse(&format!(
                    "a namespace has at most {MAX_OF_NAMESPACE} indexes, and a cluster {MAX_OF_CLUSTER}"
                ))
            }
            None => {
                indexes.insert(name.into(), Arc::new(index));
                Ok(())
            }
        }
    }

    /// Does nothing if the index is gone already.
    pub fn drop_index(&mut self, namespace: &str, name: &str) -> Result<(), Error> {
        let namespace = self.find_namespace(namespace)?.id;
        self.indexes.entry(namespace).or_default().remove(name);
        self.indexes.retain(|_, indexes| !indexes.is_empty());
        Ok(())
    }
}
