//! Creating, changing and dropping namespaces, and libraries of functions.

use std::collections::BTreeMap;

use super::Core;
use crate::Error;
use crate::cluster::ConfigProposer;
use crate::config::ClusterConfig;
use crate::protocol::{Library, NamespaceSettings};

impl Core {
    pub(super) fn namespaces(&self) -> Result<BTreeMap<String, NamespaceSettings>, Error> {
        let view = self.cluster.member()?;
        Ok(view
            .namespaces
            .iter()
            .map(|(name, namespace)| (name.clone(), namespace.settings()))
            .collect())
    }

    pub(super) async fn put_namespace(
        &self,
        name: &str,
        settings: &NamespaceSettings,
    ) -> Result<NamespaceSettings, Error> {
        let decided = self
            .decide(|config| config.put_namespace(name, settings))
            .await?;
        Ok(decided.find_namespace(name)?.settings())
    }

    pub(super) async fn drop_namespace(&self, name: &str) -> Result<NamespaceSettings, Error> {
        let namespace = *self.cluster.member()?.find_namespace(name)?;
        self.decide(|config| config.drop_namespace(namespace.id))
            .await?;
        Ok(namespace.settings())
    }

    /// Applications load theirs at every start, which must not cost an epoch.
    pub(super) async fn put_library(
        &self,
        name: &str,
        library: Option<Library>,
    ) -> Result<i64, Error> {
        let known = self.cluster.member()?.libraries.clone();
        if known.get(name).map(|known| &**known) == library.as_ref() {
            return Ok(known.len() as i64);
        }
        Ok(self
            .decide(|config| config.put_library(name, library.as_ref()))
            .await?
            .libraries
            .len() as i64)
    }

    /// Returns once every node that is up knows, so the client's next request can go to any of them.
    pub(super) async fn decide(
        &self,
        edit: impl Fn(&mut ClusterConfig) -> Result<(), Error>,
    ) -> Result<ClusterConfig, Error> {
        let view = ConfigProposer::new(&self.cluster).propose(edit).await?;
        self.repair.reports(&view).await;
        Ok(ClusterConfig::clone(&view))
    }
}
