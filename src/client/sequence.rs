//! What the handles on lists and sorted sets share.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Client;
use crate::protocol::{CasOp, CasRequest, Decision, MAX_TIMEOUT, Summary, Until};
use crate::{Error, Ttl, Type};

/// The key of a list or sorted set. Every operation on it is a CAS request with no conditions.
#[derive(Clone, Debug)]
pub(super) struct Sequence {
    client: Client,
    key: Bytes,
    of: Type,
}

impl Sequence {
    pub fn new(client: &Client, key: &[u8], of: Type) -> Self {
        Self {
            client: client.clone(),
            key: Bytes::copy_from_slice(key),
            of,
        }
    }

    pub async fn apply(&self, op: CasOp) -> Result<Decision, Error> {
        self.client.decide(&self.key, CasRequest::new(op)).await
    }

    /// Applies a pop until it finds the key, or the time is up. The node is only asked to wait, and never to pop
    /// later, since it would not learn in time that this client has gone.
    pub async fn pop_or_wait(&self, pop: CasOp, at_most: Duration) -> Result<Decision, Error> {
        let began = Instant::now();
        loop {
            let decision = self.apply(pop.clone()).await?;
            let left = at_most.saturating_sub(began.elapsed());
            if decision.existed || left.is_zero() {
                return Ok(decision);
            }
            let until = Until::HasItems(self.of);
            self.client
                .wait::<Summary>(&self.key, until, left.min(MAX_TIMEOUT))
                .await?;
        }
    }

    pub async fn expire(&self, ttl: Ttl) -> Result<(), Error> {
        let decision = self.apply(CasOp::Touch(self.of, ttl)).await?;
        if decision.existed {
            Ok(())
        } else {
            Err(Error::absent())
        }
    }

    pub async fn clear(&self) -> Result<(), Error> {
        self.apply(CasOp::Delete(self.of)).await.map(drop)
    }
}

/// A range of positions as the protocol has it: both ends are included, and a negative one counts
/// from the end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Positions {
    pub start: i64,
    pub stop: i64,
}

impl Positions {
    pub const EMPTY: Self = Self { start: 1, stop: 0 };

    pub fn of(range: impl RangeBounds<i64>) -> Self {
        // Nothing comes after the last position or before the first. To step across zero would wrap
        // around to the other end, and select everything.
        let start = match range.start_bound() {
            Bound::Unbounded => 0,
            Bound::Included(&start) => start,
            Bound::Excluded(-1) => return Self::EMPTY,
            Bound::Excluded(start) => start.saturating_add(1),
        };
        let stop = match range.end_bound() {
            Bound::Unbounded => -1,
            Bound::Included(&end) => end,
            Bound::Excluded(0) => return Self::EMPTY,
            Bound::Excluded(end) => end.saturating_sub(1),
        };
        Self { start, stop }
    }

    /// The same range, counted from the other end. Position `i` becomes `-1 - i`.
    pub fn mirrored(self) -> Self {
        Self {
            start: -1 - self.stop,
            stop: -1 - self.start,
        }
    }
}

/// The length, count or rank in a decision.
pub(super) fn number(decision: &Decision) -> Option<u64> {
    decision.number.map(i64::cast_unsigned)
}

pub(super) fn copy(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}
