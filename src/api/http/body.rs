//! Bodies, within bounds of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT};
use http::request::Parts;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use super::bad_request;
use crate::protocol::MAX_VALUE;
use crate::protocol::native::MAX_REQUEST;
use crate::{Code, Error};

/// Bodies up to this size have room of their own, so large ones never hold them up.
const SMALL: usize = 64 << 10;
/// How long a body may wait for room, or pause.
const PATIENCE: Duration = Duration::from_secs(10);
/// The slowest upload that is seen through, in bytes per second.
const MIN_RATE: u32 = 64 << 10;

/// The bytes that the bodies of one listener may hold at once.
pub(super) struct Budget {
    small: Semaphore,
    large: Semaphore,
    outgoing: Arc<Semaphore>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self {
            small: Semaphore::new(32 << 20),
            large: Semaphore::new(128 << 20),
            outgoing: Arc::new(Semaphore::new(MAX_OUTGOING)),
        }
    }

    /// Reads a whole body. Its room is given back when the permit is dropped.
    pub(super) async fn receive<B>(
        &self,
        head: &Parts,
        body: &mut B,
    ) -> Result<(Bytes, SemaphorePermit<'_>), Error>
    where
        B: HttpBody<Data = Bytes> + Unpin,
    {
        let limit = if head.uri.path().starts_with("/v1/native") {
            MAX_REQUEST
        } else {
            MAX_VALUE
        };
        let declared = body.size_hint().exact().or_else(|| {
            head.headers
                .get(CONTENT_LENGTH)?
                .to_str()
                .ok()?
                .parse()
                .ok()
        });
        if declared.is_some_and(|length| length > limit as u64) {
            return Err(too_large());
        }
        let mut room = self
            .reserve(declared.map_or(SMALL, |length| length as usize))
            .await?;
        let mut bytes = Vec::with_capacity(declared.unwrap_or(0) as usize);
        let mut deadline = Instant::now() + PATIENCE;
        while !body.is_end_stream() {
            let Some(frame) = timeout_at(deadline, body.frame())
                .await
                .map_err(|_| too_slow())?
            else {
                break;
            };
            let frame = frame.map_err(|_| bad_request("the body was cut short or badly framed"))?;
            let Some(chunk) = frame.data_ref() else {
                continue;
            };
            let length = bytes.len() + chunk.len();
            if length > limit {
                return Err(too_large());
            }
            if length > room.num_permits() {
                // All that it can still need, at once: bodies that grew by steps could block each other.
                room = self.reserve(limit).await?;
                deadline += PATIENCE;
            }
            bytes.extend_from_slice(chunk);
            let earned = Duration::from_secs(chunk.len() as u64) / MIN_RATE;
            deadline = (deadline + earned).min(Instant::now() + PATIENCE);
        }
        if declared.is_some_and(|length| length != bytes.len() as u64) {
            return Err(bad_request(
                "the body is not as long as its Content-Length says",
            ));
        }
        Ok((bytes.into(), room))
    }

    /// Counts a large answer against the budget until the client has taken all of it.
    pub(super) fn send(&self, bytes: Bytes) -> Result<Bytes, Error> {
        if bytes.len() <= SMALL {
            return Ok(bytes);
        }
        let room = self
            .outgoing
            .clone()
            .try_acquire_many_owned(bytes.len().min(MAX_OUTGOING) as u32);
        Ok(Bytes::from_owner(Outgoing {
            bytes,
            _room: room.map_err(|_| crowded())?,
        }))
    }

    async fn reserve(&self, length: usize) -> Result<SemaphorePermit<'_>, Error> {
        let pool = if length <= SMALL {
            &self.small
        } else {
            &self.large
        };
        if let Ok(room) = pool.try_acquire_many(length as u32) {
            return Ok(room);
        }
        timeout(PATIENCE, pool.acquire_many(length as u32))
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(crowded)
    }
}

/// Lets a refused client finish sending. Most read no answer before that, and would see only a reset.
pub(super) fn discard<B>(head: &Parts, mut body: B)
where
    B: HttpBody<Data = Bytes> + Unpin + Send + 'static,
{
    if !body.is_end_stream() && !head.headers.contains_key(EXPECT) {
        tokio::spawn(timeout(PATIENCE, async move {
            while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        }));
    }
}

const MAX_OUTGOING: usize = 256 << 20;

struct Outgoing {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn too_large() -> Error {
    Error::new(
        Code::TooLarge,
        format!("the body is over the limit of {} MiB", MAX_VALUE >> 20),
    )
}

fn too_slow() -> Error {
    Error::new(
        Code::SlowRequest,
        format!(
            "the body stalled, or came at under {} KiB a second",
            MIN_RATE >> 10
        ),
    )
}

fn crowded() -> Error {
    Error::new(
        Code::Overloaded,
        "too many bytes are in flight at this node",
    )
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use futures_util::{StreamExt, stream};

    use super::*;

    async fn receive(
        budget: &Budget,
        mut body: Body,
    ) -> Result<(usize, SemaphorePermit<'_>), Code> {
        let (head, ()) = http::Request::new(()).into_parts();
        let (bytes, room) = budget
            .receive(&head, &mut body)
            .await
            .map_err(|error| error.code)?;
        Ok((bytes.len(), room))
    }

    /// A body of unknown length.
    fn chunks(count: usize, size: usize, pause: Duration) -> Body {
        Body::from_stream(stream::iter(0..count).then(move |_| async move {
            tokio::time::sleep(pause).await;
            Ok::<_, Error>(vec![0; size])
        }))
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_is_bounded_in_size_and_time() {
        let (budget, second) = (Budget::new(), Duration::from_secs(1));
        assert_eq!(
            receive(&budget, chunks(16, 1 << 20, 5 * second))
                .await
                .unwrap()
                .0,
            MAX_VALUE
        );
        assert_eq!(
            receive(&budget, chunks(17, 1 << 20, second))
                .await
                .unwrap_err(),
            Code::TooLarge
        );
        assert_eq!(
            receive(&budget, chunks(100, 1, second)).await.unwrap_err(),
            Code::SlowRequest
        );
        assert_eq!(
            receive(&budget, chunks(1, 1, 11 * second))
                .await
                .unwrap_err(),
            Code::SlowRequest
        );
    }

    #[tokio::test(start_paused = true)]
    async fn large_bodies_fill_their_room_without_holding_up_small_ones() {
        let (budget, large) = (Budget::new(), Bytes::from(vec![0; MAX_VALUE]));
        let mut held = Vec::new();
        for _ in 0..8 {
            held.push(receive(&budget, large.clone().into()).await.unwrap());
        }
        assert_eq!(
            receive(&budget, large.clone().into()).await.unwrap_err(),
            Code::Overloaded
        );
        assert!(receive(&budget, "small".into()).await.is_ok());
        held.pop();
        assert!(receive(&budget, large.clone().into()).await.is_ok());

        let mut unread: Vec<_> = (0..16)
            .map(|_| budget.send(large.clone()).unwrap())
            .collect();
        assert_eq!(
            budget.send(large.clone()).unwrap_err().code,
            Code::Overloaded
        );
        unread.pop();
        assert!(budget.send(large).is_ok());
    }
}
