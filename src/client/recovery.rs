//! `ringkv node recover`, for programs that operate a cluster.

use super::Client;
use crate::Error;
use crate::protocol::{Change, Plan, Request};

impl Client {
    /// Says in words what [`Client::recover`] may bring back or undo, and changes nothing. With no
    /// warnings, there is nothing to recover.
    pub async fn plan_recovery(&self) -> Result<Vec<String>, Error> {
        let request = Request::Change {
            change: Change::Recover,
            dry_run: true,
        };
        Ok(self.ask::<Plan>(request).await?.warnings)
    }

    /// Has the nodes take back their quarantined records where no replica holds the partition, as
    /// after all were restored from snapshots. Keys that were deleted since may return.
    ///
    /// It needs `admin` in all namespaces. It returns the warnings once the recovery has begun, and
    /// reads of those partitions fail with [`Code::Unavailable`](crate::Code::Unavailable) until it
    /// has ended.
    pub async fn recover(&self) -> Result<Vec<String>, Error> {
        let request = Request::Change {
            change: Change::Recover,
            dry_run: false,
        };
        Ok(self.ask::<Plan>(request).await?.warnings)
    }
}
