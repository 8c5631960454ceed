//! Creating, listing and dropping indexes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Client;
use crate::protocol::Request;
use crate::{Error, IndexDefinition, IndexStatus};

type Statuses = BTreeMap<String, IndexStatus>;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Client {
    /// Has an index built in the background, unless it is there already. It needs an admin's rights.
    pub async fn create_index(&self, name: &str, definition: IndexDefinition) -> Result<(), Error> {
        let request = Request::CreateIndex {
            namespace: self.scope().0,
            name: name.into(),
            definition,
        };
        self.ask::<Statuses>(request).await.map(drop)
    }

    /// Waits until the index is ready, which it is not while some key lacks its read quorum.
    pub async fn wait_for_index(&self, name: &str) -> Result<(), Error> {
        while !self
            .index_statuses(Some(name), false)
            .await?
            .values()
            .all(|it| it.ready)
        {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// The indexes of this handle's namespace, by name.
    pub async fn indexes(&self) -> Result<BTreeMap<String, IndexStatus>, Error> {
        self.index_statuses(None, true).await
    }

    /// Drops an index. The documents stay.
    pub async fn drop_index(&self, name: &str) -> Result<(), Error> {
        let request = Request::DropIndex {
            namespace: self.scope().0,
            name: name.into(),
        };
        self.ask::<Statuses>(request).await.map(drop)
    }

    pub(crate) async fn index_statuses(
        &self,
        name: Option<&str>,
        counts_unindexed: bool,
    ) -> Result<Statuses, Error> {
        let request = Request::Indexes {
            namespace: self.scope().0,
            name: name.map(String::from),
            counts_unindexed,
        };
        self.ask(request).await
    }
}
