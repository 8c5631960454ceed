//! The frames that wait to leave on one connection.
//!
//! Small frames gather in one buffer, which goes to the long-lived stream in one write. So the
//! busier a node is, the more frames share a packet and a system call. A large frame gets its own
//! stream.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use quinn::{Connection, SendStream};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::frame::{Frame, HEADER, Header, SMALL, root_cause};
use super::meter::{Meter, PIECE, WhenFull};

/// The most bytes of small frames that may wait.
const MAX_SMALL_BYTES: usize = 16 << 20;
/// The same for large frames. A single frame is let in even if it is larger.
const MAX_LARGE_BYTES: usize = 256 << 20;

/// How long the calls of a client wait for it to read its replies.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    /// If there is one, it takes the place of the fixed bounds.
    meter: Option<Arc<dyn Meter>>,
    /// Wakes the writer of small frames.
    small_waiting: Notify,
    /// Wakes the writer of large frames.
    large_waiting: Notify,
    /// Wakes those in [`Outbox::wait_for_room`].
    small_taken: Notify,
}

#[derive(Default)]
struct Queue {
    /// Whole frames, back to back.
    small: Vec<u8>,
    large: VecDeque<Bytes>,
    /// Also counts the large frames that are being written.
    large_bytes: usize,
    /// How many of the small frames' bytes the meter has counted.
    metered_bytes: usize,
    /// Whether calls go on although the other side has taken nothing for [`PATIENCE`].
    is_stalled: bool,
    closed: bool,
}

impl Outbox {
    pub fn new(meter: Option<Arc<dyn Meter>>) -> Self {
        Self {
            meter,
            ..Self::default()
        }
    }

    /// Queues a frame. Returns false if there is no room, or the outbox is closed.
    pub fn push(&self, frame: Frame, when_full: WhenFull) -> bool {
        let size = frame.bytes().len();
        let mut queue = self.queue.lock();
        if queue.closed {
            return false;
        }

        let has_room = match &self.meter {
            Some(meter) => meter.add(size, when_full),
            None if size > SMALL => {
                queue.large_bytes == 0 || queue.large_bytes + size <= MAX_LARGE_BYTES
            }
            None => queue.small.len() + size <= MAX_SMALL_BYTES,
        };
        // More calls would only get more errors.
        queue.is_stalled &= has_room;
        if !has_room && when_full != WhenFull::Overflow {
            return false;
        }

        if size > SMALL {
            queue.large_bytes += size;
            queue.large.push_back(frame.into_bytes().into());
            drop(queue);
            self.large_waiting.notify_one();
            return true;
        }

        if has_room {
            queue.metered_bytes += size;
        }
        let was_empty = queue.small.is_empty();
        queue.small.extend_from_slice(frame.bytes());
        drop(queue);
        if was_empty {
            self.small_waiting.notify_one();
        }
        true
    }

    /// Waits while the other end is far behind with its reading. A client may read only once it has sent
    /// all of its calls, so that wait is short, and the meter bounds what piles up after it.
    pub async fn wait_for_room(&self) {
        let is_backed_up = || {
            let queue = self.queue.lock();
            queue.small.len() > MAX_SMALL_BYTES / 4 && !queue.is_stalled
        };
        while is_backed_up() {
            // Checks again once registered, or a wake-up in between would be lost.
            let taken = self.small_taken.notified();
            if !is_backed_up() {
                break;
            } else if self.meter.is_none() {
                taken.await;
            } else if Box::pin(timeout(PATIENCE, taken)).await.is_err() {
                self.queue.lock().is_stalled = true;
            }
        }
    }

    /// Drops what is queued, and returns the ids of those frames: no byte of them was sent.
    pub fn close(&self) -> Vec<u64> {
        let mut queue = self.queue.lock();
        queue.closed = true;
        let small = std::mem::take(&mut queue.small);
        let large = std::mem::take(&mut queue.large);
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

    /// Writes the small frames to the long-lived stream, until that fails.
    pub async fn write_small(
        &self,
        connection: &Connection,
        mut stream: SendStream,
    ) -> Result<Infallible, String> {
        stream.set_priority(1).map_err(|error| root_cause(&error))?;
        let mut batch = Vec::new();
        loop {
            self.small_waiting.notified().await;
            // Lets every task that is ready to run get its frame into this write.
            tokio::task::yield_now().await;
            // Frames that stay in the queue count as not sent, so none is taken for a dead
            // connection.
            if let Some(reason) = connection.close_reason() {
                return Err(reason.to_string());
            }
            let metered_bytes = self.take_small(&mut batch);
            self.small_taken.notify_waiters();
            for piece in batch.chunks(PIECE) {
                stream
                    .write_all(piece)
                    .await
                    .map_err(|error| root_cause(&error))?;
                self.note_progress();
            }
            self.note_sent(metered_bytes);
            batch.clear();
            batch.shrink_to(4 * SMALL);
        }
    }

    /// Writes each large frame to a stream of its own, until one of those fails.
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
                        for piece in frame.chunks(PIECE) {
                            stream.write_chunk(frame.slice_ref(piece)).await.map_err(|error| root_cause(&error))?;
                            self.note_progress();
                        }
                        self.note_sent(size);
                        self.queue.lock().large_bytes -= size;
                        stream.finish().map_err(|error| root_cause(&error))
                    });
                }
            }
        }
    }

    /// Swaps the small frames for an empty batch, and says how many of their bytes were counted.
    fn take_small(&self, batch: &mut Vec<u8>) -> usize {
        let mut queue = self.queue.lock();
        std::mem::swap(&mut queue.small, batch);
        queue.is_stalled = false;
        std::mem::take(&mut queue.metered_bytes)
    }

    fn note_progress(&self) {
        if let Some(meter) = &self.meter {
            meter.note_progress();
        }
    }

    fn note_sent(&self, bytes: usize) {
        if let Some(meter) = &self.meter {
            meter.remove(bytes);
        }
    }

    /// Waits for a large frame, and opens a stream for it. Until then the frame stays in the queue,
    /// where it counts as not sent.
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
