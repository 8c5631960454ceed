//! Waiting for a key to change.

use std::time::Duration;

use bytes::Bytes;

use super::Client;
use crate::protocol::{Request, Response, Until, Wait};
use crate::{Error, Read};

impl Client {
    /// Returns the value as soon as its versions are not those of `known`, or as it is after `at_most`, which may
    /// be five minutes. A value that is deleted or has expired has no entries. It is safe to drop the future.
    pub async fn wait_for_change(
        &self,
        key: impl AsRef<[u8]>,
        known: &Read,
        at_most: Duration,
    ) -> Result<Read, Error> {
        let etags = known.entries.iter().map(|entry| entry.etag.clone());
        self.wait(key.as_ref(), Until::Differs(etags.collect()), at_most)
            .await
    }

    pub(super) async fn wait<T: TryFrom<Response, Error = Error>>(
        &self,
        key: &[u8],
        until: Until,
        at_most: Duration,
    ) -> Result<T, Error> {
        let (namespace, options) = self.scope();
        let wait = Wait {
            namespace,
            key: Bytes::copy_from_slice(key),
            field: None,
            until,
            at_most,
            options,
        };
        self.ask(Request::Wait(Box::new(wait))).await
    }
}
