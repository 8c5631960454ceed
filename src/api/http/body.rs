//! Request bodies, within limits on their size, their speed and the memory that all of
//! them hold together.

use std::time::Duration;

use axum::body::HttpBody;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::request::Parts;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::bad_request;
use crate::protocol::MAX_VALUE;
use crate::protocol::native::MAX_REQUEST;
use crate::{Code, Error};

/// Request bodies up to this size have a budget of their own, so large ones never hold them up.
const SMALL_BODY: usize = 64 << 10;
/// How long a body may wait for its share of the budget, or pause.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// The slowest upload that is allowed to finish, in bytes per second.
const MIN_RATE: u32 = 64 << 10;

/// The bytes that the bodies of one listener may hold at once.
pub(super) struct BodyBudget {
    small: Semaphore,
    large: Semaphore,
}

impl BodyBudget {
    pub(super) fn new() -> Self {
        Self {
            small: Semaphore::new(32 << 20),
            large: Semaphore::new(128 << 20),
        }
    }

    /// Reads a whole body, which counts against the budget until the permit is dropped.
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
        let declared = declared_length(head, body);
        if declared.is_some_and(|length| length > limit as u64) {
            return Err(too_large());
        }
        let mut permit = self
            .reserve(declared.map_or(SMALL_BODY, |length| length as usize))
            .await?;
        let mut bytes = Vec::with_capacity(declared.unwrap_or(0) as usize);
        let mut deadline = Instant::now() + BODY_TIMEOUT;
        while !body.is_end_stream()
            && let Some(chunk) = next_piece(body, &mut deadline).await?
        {
            let length = bytes.len() + chunk.len();
            if length > limit {
                return Err(too_large());
            }
            if length > permit.num_permits() {
                // Reserve the most that it can need. Bodies that grew step by step could deadlock,
                // each holding a part of the budget and waiting for more.
                permit = self.reserve(limit).await?;
                deadline += BODY_TIMEOUT;
            }
            bytes.extend_from_slice(&chunk);
        }
        check_length(declared, bytes.len() as u64)?;
        Ok((bytes.into(), permit))
    }

    async fn reserve(&self, length: usize) -> Result<SemaphorePermit<'_>, Error> {
        let pool = if length <= SMALL_BODY {
            &self.small
        } else {
            &self.large
        };
        if let Ok(permit) = pool.try_acquire_many(length as u32) {
            return Ok(permit);
        }
        timeout(BODY_TIMEOUT, pool.acquire_many(length as u32))
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(over_budget)
    }
}

/// A body that is passed on piece by piece.
pub(super) struct StreamedBody<'a, B> {
    budget: &'a BodyBudget,
    body: &'a mut B,
    declared: Option<u64>,
    received: u64,
    permit: SemaphorePermit<'a>,
    /// What is left of the client's time. It does not pass while the node is busy with a piece.
    allowance: Duration,
}

impl<'a, B: HttpBody<Data = Bytes> + Unpin> StreamedBody<'a, B> {
    pub(super) async fn new(
        budget: &'a BodyBudget,
        head: &Parts,
        body: &'a mut B,
    ) -> Result<Self, Error> {
        Ok(Self {
            budget,
            declared: declared_length(head, body),
            body,
            received: 0,
            permit: budget.reserve(SMALL_BODY).await?,
            allowance: BODY_TIMEOUT,
        })
    }

    pub(super) fn declared_length(&self) -> Option<u64> {
        self.declared
    }

    /// Whether it was taken for a small body, and is none.
    pub(super) fn has_outgrown_reservation(&self) -> bool {
        self.permit.num_permits() == SMALL_BODY && self.received > SMALL_BODY as u64
    }

    /// Counts this much against the budget, in place of what it did.
    pub(super) async fn reserve(&mut self, length: usize) -> Result<(), Error> {
        self.permit = self.budget.reserve(length).await?;
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let mut deadline = Instant::now() + self.allowance;
        let piece = next_piece(self.body, &mut deadline).await?;
        self.allowance = deadline.saturating_duration_since(Instant::now());
        match &piece {
            Some(piece) => self.received += piece.len() as u64,
            None => check_length(self.declared, self.received)?,
        }
        Ok(piece)
    }
}

/// Each piece extends the deadline by the time that it would take at the minimum rate.
async fn next_piece<B>(body: &mut B, deadline: &mut Instant) -> Result<Option<Bytes>, Error>
where
    B: HttpBody<Data = Bytes> + Unpin,
{
    let next = timeout_at(*deadline, body.frame()).await;
    let Some(frame) = next.map_err(|_| too_slow())? else {
        return Ok(None);
    };
    let frame = frame.map_err(|_| bad_request("the body was cut short or badly framed"))?;
    let piece = frame.into_data().unwrap_or_default();
    let earned = Duration::from_secs(piece.len() as u64) / MIN_RATE;
    *deadline = (*deadline + earned).min(Instant::now() + BODY_TIMEOUT);
    Ok(Some(piece))
}

fn check_length(declared: Option<u64>, received: u64) -> Result<(), Error> {
    if declared.is_some_and(|length| length != received) {
        return Err(bad_request(
            "the body is not as long as its Content-Length says",
        ));
    }
    Ok(())
}

/// hyper undoes only the chunks of a coding such as `gzip, chunked`, and would pass on the rest as the value.
pub(super) fn has_unknown_coding(head: &Parts) -> bool {
    let mut codings = head.headers.get_all(TRANSFER_ENCODING).iter();
    codings.next().is_some_and(|first| {
        !first.as_bytes().eq_ignore_ascii_case(b"chunked") || codings.next().is_some()
    })
}

/// Reads and drops the body of a refused request. Most clients read no response until they have
/// sent everything, and would otherwise see only a reset connection.
pub(super) fn discard<B>(head: &Parts, mut body: B)
where
    B: HttpBody<Data = Bytes> + Unpin + Send + 'static,
{
    if !body.is_end_stream() && !head.headers.contains_key(EXPECT) {
        tokio::spawn(timeout(BODY_TIMEOUT, async move {
            while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        }));
    }
}

pub(super) fn declared_length(head: &Parts, body: &impl HttpBody) -> Option<u64> {
    body.size_hint().exact().or_else(|| {
        let header = head.headers.get(CONTENT_LENGTH)?;
        header.to_str().ok()?.parse().ok()
    })
}

fn too_large() -> Error {
    Error::new(
        Code::TooLarge,
        format!(
            "the body is over the limit of {} MiB; only a plain value can be larger, if its namespace has a higher max_value",
            MAX_VALUE >> 20
        ),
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

fn over_budget() -> Error {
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
        budget: &BodyBudget,
        mut body: Body,
    ) -> Result<(usize, SemaphorePermit<'_>), Code> {
        let (head, ()) = http::Request::new(()).into_parts();
        let (bytes, permit) = budget
            .receive(&head, &mut body)
            .await
            .map_err(|error| error.code)?;
        Ok((bytes.len(), permit))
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
        let budget = BodyBudget::new();
        let second = Duration::from_secs(1);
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
        let budget = BodyBudget::new();
        let large = Bytes::from(vec![0; MAX_VALUE]);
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
    }
}
