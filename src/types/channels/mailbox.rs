//! The messages that wait for one subscriber. One that falls too far behind is dropped.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::transport::{Message, SubscriptionKind};

const MAX_BYTES: usize = 32 << 20;
/// Once the messages that wait on this node take this much, a subscriber may be only a little behind.
const MAX_NODE_BYTES: usize = 256 << 20;
const MAX_BYTES_WHEN_SHORT: usize = 64 << 10;
/// What a delivery takes besides its channel and payload.
const OVERHEAD: usize = 128;

/// A message, for one of a subscriber's subscriptions.
pub struct Delivery {
    pub kind: SubscriptionKind,
    /// The channel or the pattern.
    pub name: Bytes,
    pub message: Arc<HeldMessage>,
}

/// A message that counts toward its node's bytes once, however many wait for it.
pub struct HeldMessage {
    message: Message,
    node_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// With their bytes.
    waiting: Mutex<(VecDeque<Delivery>, usize)>,
    has_mail: Notify,
    pub overflowed: CancellationToken,
}

impl HeldMessage {
    pub(super) fn new(message: Message, node_bytes: &Arc<AtomicUsize>) -> Arc<Self> {
        node_bytes.fetch_add(size_of(&message), Relaxed);
        let node_bytes = node_bytes.clone();
        Arc::new(Self {
            message,
            node_bytes,
        })
    }
}

impl Deref for HeldMessage {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Drop for HeldMessage {
    fn drop(&mut self) {
        self.node_bytes.fetch_sub(size_of(&self.message), Relaxed);
    }
}

impl Mailbox {
    /// Returns whether it was taken.
    pub fn put(&self, delivery: Delivery) -> bool {
        let (queue, bytes) = &mut *self.waiting.lock();
        let is_short = delivery.message.node_bytes.load(Relaxed) > MAX_NODE_BYTES;
        let limit = if is_short {
            MAX_BYTES_WHEN_SHORT
        } else {
            MAX_BYTES
        };
        *bytes += size_of(&delivery.message);
        if *bytes > limit || self.overflowed.is_cancelled() {
            self.overflowed.cancel();
            *queue = VecDeque::new();
            *bytes = 0;
            return false;
        }
        queue.push_back(delivery);
        self.has_mail.notify_one();
        true
    }

    pub fn take(&self) -> Option<Delivery> {
        let (queue, bytes) = &mut *self.waiting.lock();
        let delivery = queue.pop_front()?;
        *bytes -= size_of(&delivery.message);
        Some(delivery)
    }

    pub fn len(&self) -> usize {
        self.waiting.lock().0.len()
    }

    /// It may also resolve when there is none.
    pub async fn mail(&self) {
        if self.len() == 0 {
            self.has_mail.notified().await;
        }
    }
}

fn size_of(message: &Message) -> usize {
    OVERHEAD + message.channel.len() + message.payload.len()
}
