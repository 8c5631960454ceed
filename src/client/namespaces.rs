//! Creating, changing and dropping namespaces.

use std::collections::BTreeMap;

use super::Client;
use crate::protocol::Request;
use crate::{Error, NamespaceSettings};

impl Client {
    /// The settings of every namespace, by name.
    pub async fn namespaces(&self) -> Result<BTreeMap<String, NamespaceSettings>, Error> {
        self.ask(Request::Namespaces).await
    }

    /// Creates a namespace, or changes the settings that are given. Returns all its settings.
    pub async fn put_namespace(
        &self,
        name: &str,
        settings: NamespaceSettings,
    ) -> Result<NamespaceSettings, Error> {
        self.ask(Request::PutNamespace {
            name: name.into(),
            settings,
        })
        .await
    }

    /// Drops a namespace with all its data.
    pub async fn drop_namespace(&self, name: &str) -> Result<(), Error> {
        self.ask::<NamespaceSettings>(Request::DropNamespace { name: name.into() })
            .await
            .map(drop)
    }
}
