//! The handle on a list.

use std::ops::RangeBounds;
use std::time::Duration;

use bytes::Bytes;

use super::Client;
use super::sequence::{Positions, Sequence, copy, number};
use crate::protocol::{CasOp, ListOp};
use crate::{Error, Ttl, Type};

/// Items in order of position under one key, from [`Client::list`].
///
/// Each change is a conditional write: it needs a majority of the key's replicas, applies entirely
/// or not at all, and no item is popped twice. Reads use the handle's R, as a get does.
///
/// An absent key is an empty list, and a list that becomes empty is deleted. A key of another type
/// gives [`Code::WrongType`](crate::Code::WrongType). One call can write up to 16 MiB and read or
/// pop up to 32 MiB, and fails with [`Code::TooLarge`](crate::Code::TooLarge) beyond that.
///
/// Positions start at 0, and negative ones count from the end: `-3..` is the last three items. The
/// part of a range that lies outside the list is ignored.
///
/// ```no_run
/// # async fn example(client: ringkv::Client) -> Result<(), ringkv::Error> {
/// let jobs = client.list("jobs");
/// jobs.push_back(["resize", "upload", "notify"]).await?;
/// assert_eq!(jobs.pop_front(1).await?, ["resize"]);
/// assert_eq!(jobs.range(..).await?, ["upload", "notify"]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct List(Sequence);

impl Client {
    /// A handle on the list at this key. To make it sends no request.
    pub fn list(&self, key: impl AsRef<[u8]>) -> List {
        List(Sequence::new(self, key.as_ref(), Type::List))
    }
}

impl List {
    /// The number of items.
    pub async fn len(&self) -> Result<u64, Error> {
        let Positions { start, stop } = Positions::EMPTY;
        self.count_from(ListOp::Range { start, stop }).await
    }

    /// Whether there are no items.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    /// The item at this position, if there is one.
    pub async fn get(&self, position: i64) -> Result<Option<Bytes>, Error> {
        Ok(self.range(position..=position).await?.pop())
    }

    /// The items at these positions.
    pub async fn range(&self, positions: impl RangeBounds<i64>) -> Result<Vec<Bytes>, Error> {
        let Positions { start, stop } = Positions::of(positions);
        self.items_from(ListOp::Range { start, stop }).await
    }

    /// Pushes each item in turn to the front, so the last one ends up first. Returns the new
    /// length.
    pub async fn push_front(
        &self,
        items: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<u64, Error> {
        let items = items.into_iter().map(copy).collect();
        self.count_from(ListOp::Push { front: true, items }).await
    }

    /// Appends the items. Returns the new length.
    pub async fn push_back(
        &self,
        items: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<u64, Error> {
        let items = items.into_iter().map(copy).collect();
        self.count_from(ListOp::Push {
            front: false,
            items,
        })
        .await
    }

    /// Takes up to `count` items from the front, and returns them in the order in which they were
    /// taken.
    ///
    /// After [`Applied::Unknown`](crate::Applied::Unknown), they may be gone without having been
    /// returned.
    pub async fn pop_front(&self, count: u64) -> Result<Vec<Bytes>, Error> {
        self.items_from(ListOp::Pop { front: true, count }).await
    }

    /// As [`List::pop_front`]. If the list is empty it waits for an item, in line with the others who do, and
    /// returns none once the time is up.
    pub async fn pop_front_or_wait(
        &self,
        count: u64,
        at_most: Duration,
    ) -> Result<Vec<Bytes>, Error> {
        let pop = CasOp::List(ListOp::Pop { front: true, count });
        let decision = self.0.pop_or_wait(pop, at_most).await?;
        Ok(decision.pieces.into_iter().map(|it| it.bytes).collect())
    }

    /// As [`List::pop_front`], from the back.
    pub async fn pop_back(&self, count: u64) -> Result<Vec<Bytes>, Error> {
        self.items_from(ListOp::Pop {
            front: false,
            count,
        })
        .await
    }

    /// Moves the first item to the back, and returns it.
    pub async fn rotate_left(&self) -> Result<Option<Bytes>, Error> {
        let op = ListOp::Rotate {
            from_front: true,
            to_front: false,
        };
        Ok(self.items_from(op).await?.pop())
    }

    /// Moves the last item to the front, and returns it.
    pub async fn rotate_right(&self) -> Result<Option<Bytes>, Error> {
        let op = ListOp::Rotate {
            from_front: false,
            to_front: true,
        };
        Ok(self.items_from(op).await?.pop())
    }

    /// Replaces the item at this position. If there is none, it fails with
    /// [`Code::BadRange`](crate::Code::BadRange), or for an empty list with
    /// [`Code::KeyNotFound`](crate::Code::KeyNotFound).
    pub async fn set(&self, position: i64, item: impl AsRef<[u8]>) -> Result<(), Error> {
        let op = ListOp::Set {
            index: position,
            item: copy(item),
        };
        self.0.apply(CasOp::List(op)).await.map(drop)
    }

    /// Inserts `item` before the first item that equals `pivot`. Returns the new length, or `None`
    /// if the pivot is not in the list.
    pub async fn insert_before(
        &self,
        pivot: impl AsRef<[u8]>,
        item: impl AsRef<[u8]>,
    ) -> Result<Option<u64>, Error> {
        let op = ListOp::Insert {
            before: true,
            pivot: copy(pivot),
            item: copy(item),
        };
        Ok(number(&self.0.apply(CasOp::List(op)).await?))
    }

    /// As [`List::insert_before`], on the other side of the pivot.
    pub async fn insert_after(
        &self,
        pivot: impl AsRef<[u8]>,
        item: impl AsRef<[u8]>,
    ) -> Result<Option<u64>, Error> {
        let op = ListOp::Insert {
            before: false,
            pivot: copy(pivot),
            item: copy(item),
        };
        Ok(number(&self.0.apply(CasOp::List(op)).await?))
    }

    /// Removes every item that equals `item`, and returns how many there were.
    pub async fn remove_all(&self, item: impl AsRef<[u8]>) -> Result<u64, Error> {
        self.remove_first(item, u64::MAX).await
    }

    /// Removes the first `count` items that equal `item`, or as many as there are. Returns how
    /// many.
    pub async fn remove_first(&self, item: impl AsRef<[u8]>, count: u64) -> Result<u64, Error> {
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        self.remove(copy(item), count).await
    }

    /// As [`List::remove_first`], searching from the back.
    pub async fn remove_last(&self, item: impl AsRef<[u8]>, count: u64) -> Result<u64, Error> {
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        self.remove(copy(item), -count).await
    }

    /// Keeps only the items at these positions. Returns the new length.
    pub async fn trim(&self, positions: impl RangeBounds<i64>) -> Result<u64, Error> {
        let Positions { start, stop } = Positions::of(positions);
        self.count_from(ListOp::Trim { start, stop }).await
    }

    /// Gives the list a new expiry, which later changes keep unless their client has a TTL of its
    /// own. An empty list gives [`Code::KeyNotFound`](crate::Code::KeyNotFound).
    pub async fn expire(&self, ttl: impl Into<Ttl>) -> Result<(), Error> {
        self.0.expire(ttl.into()).await
    }

    /// Deletes the list.
    pub async fn clear(&self) -> Result<(), Error> {
        self.0.clear().await
    }

    /// A negative `count` searches from the back.
    async fn remove(&self, item: Bytes, count: i64) -> Result<u64, Error> {
        // In the protocol, a count of 0 would remove all.
        if count == 0 {
            return Ok(0);
        }
        self.count_from(ListOp::Remove { count, item }).await
    }

    async fn count_from(&self, op: ListOp) -> Result<u64, Error> {
        let decision = self.0.apply(CasOp::List(op)).await?;
        Ok(number(&decision).unwrap_or(0))
    }

    async fn items_from(&self, op: ListOp) -> Result<Vec<Bytes>, Error> {
        let pieces = self.0.apply(CasOp::List(op)).await?.pieces;
        Ok(pieces.into_iter().map(|piece| piece.bytes).collect())
    }
}
