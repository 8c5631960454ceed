//! The answers that are records of the namespace: those to idempotency keys, and large ones to tickets.

use std::time::Duration;

use bytes::Bytes;

use super::draft::Draft;
use crate::Error;
use crate::types::idempotency::answer::unswept;
use crate::version::{Address, Expiry, Payload};

pub(super) fn write_answer(draft: &Draft, address: Address, answer: Bytes, kept_for: Duration) {
    let expiry = Expiry::until(Some(draft.now().plus(kept_for)));
    draft.write(address, Some((Payload::value(answer, None), expiry)));
}

/// An answer holds until it is swept, which takes the clocks of its replicas. This node's alone may be wrong.
pub(super) async fn read_answer(draft: &Draft, address: &Address) -> Result<Option<Bytes>, Error> {
    let record = draft.read(address).await?;
    let Some(kept) = unswept(&record).next() else {
        return Ok(None);
    };
    let deadline = draft.scope()?.deadline();
    if kept.expiry.is_over(draft.now()) && draft.cache().is_swept(address, deadline).await? {
        return Ok(None);
    }
    kept.payload.decompressed().map(Some)
}
