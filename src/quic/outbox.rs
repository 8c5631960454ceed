//! The frames that wait to leave on one connection.
//!
//! Small frames gather in one buffer, which goes to the long-lived stream in one write. So the busier
//! a node is, the more frames share a packet and a system call. A large frame gets its own stream.

use std::collections::VecDeque;
use std::convert::Infallible;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use quinn::{Connection, SendStream};
use tokio::sync::Notify;

use super::frame::{Frame, HEADER, Header, SMALL, cause};

const MAX_SMALL_BYTES: usize = 16 << 20;
/// One frame is let in even if it is larger than this.
const MAX_LARGE_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    small_waiting: Notify,
    large_waiting: Notify,
    small_taken: Notify,
}

#[derive(Default)]
struct Queue {
    small: Vec<u8>,
    large: VecDeque<Bytes>,
    /// Also counts the large frames that are being written.
    large_bytes: usize,
    closed: bool,
}

impl Outbox {
    /// Returns false if there is no room. A frame of a few bytes may overdraw it, to say just that.
    pub fn push(&self, frame: Frame, overdraw: bool) -> bool {
        let size = frame.bytes().len();
        let mut queue = self.queue.lock();
        if queue.closed {
            return false;
        }
        if size > SMALL {
            if queue.large_bytes > 0 && queue.large_bytes + size > MAX_LARGE_BYTES {
                return false;
            }
            queue.large_bytes += size;
            queue.large.push_back(frame.into_bytes().into());
            drop(queue);
            self.large_waiting.notify_one();
            return true;
        }
        if queue.small.len() + size > MAX_SMALL_BYTES && !overdraw {
            return false;
        }
        let first = queue.small.is_empty();
        queue.small.extend_from_slice(frame.bytes());
        drop(queue);
        if first {
            self.small_waiting.notify_one();
        }
        true
    }

    /// Waits while the other end is far behind with its reading.
    pub async fn room(&self) {
        let is_tight = || self.queue.lock().small.len() > MAX_SMALL_BYTES / 4;
        while is_tight() {
            let taken = self.small_taken.notified();
            if is_tight() {
                taken.await;
            }
        }
    }

    /// Drops what is queued, and returns the ids of those frames: no byte of them was sent.
    pub fn close(&self) -> Vec<u64> {
        let mut queue = self.queue.lock();
        queue.closed = true;
        let (small, large) = (
            std::mem::take(&mut queue.small),
            std::mem::take(&mut queue.large),
        );
        drop(queue);
        self.small_taken.notify_waiters();
        let mut ids: Vec<_> = large
            .iter()
            .filter_map(|frame| Some(Header::parse(frame)?.id))
            .collect();
        let mut rest = &small[..];
        while let Some(header) = Header::parse(rest) {
            ids.push(header.id);
            rest = &rest[HEADER + header.length..];
        }
        ids
    }

    pub async fn write_small(
        &self,
        connection: &Connection,
        mut stream: SendStream,
    ) -> Result<Infallible, String> {
        stream.set_priority(1).map_err(|error| cause(&error))?;
        let mut batch = Vec::new();
        loop {
            self.small_waiting.notified().await;
            // Every task that is ready to run gets its frame into this write.
            tokio::task::yield_now().await;
            if let Some(reason) = connection.close_reason() {
                return Err(reason.to_string());
            }
            std::mem::swap(&mut self.queue.lock().small, &mut batch);
            self.small_taken.notify_waiters();
            stream
                .write_all(&batch)
                .await
                .map_err(|error| cause(&error))?;
            batch.clear();
            batch.shrink_to(4 * SMALL);
        }
    }

    pub async fn write_large(&self, connection: &Connection) -> Result<Infallible, String> {
        let mut writes = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(written) = writes.next() => written?,
                opened = self.open_for_large(connection) => {
                    let mut stream = opened?;
                    let Some(frame) = self.queue.lock().large.pop_front() else { continue };
                    writes.push(async move {
                        let size = frame.len();
                        stream.write_chunk(frame).await.map_err(|error| cause(&error))?;
                        self.queue.lock().large_bytes -= size;
                        stream.finish().map_err(|error| cause(&error))
                    });
                }
            }
        }
    }

    async fn open_for_large(&self, connection: &Connection) -> Result<SendStream, String> {
        while self.queue.lock().large.is_empty() {
            self.large_waiting.notified().await;
        }
        connection
            .open_uni()
            .await
            .map_err(|error| error.to_string())
    }
}
