//! Who on this node listens to which channels and patterns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::mailbox::{Delivery, HeldMessage, Mailbox};
use crate::protocol::MAX_KEY;
use crate::transport::{Message, Reach, SubscriptionKind as Kind};
use crate::types::glob;
use crate::types::limits::check_size;
use crate::{Code, Error};

/// What the subscriptions of one node may take, each counted as its name and `OVERHEAD`.
const MAX_BYTES: usize = 64 << 20;
const OVERHEAD: usize = 128;
/// Every message is matched against every pattern.
const MAX_PATTERNS: usize = 10_000;
const MAX_PATTERN_BYTES: usize = 1024;

/// The listeners to one name, by the numbers of their subscribers.
type Listeners = BTreeMap<u64, (Arc<Mailbox>, Reach)>;

#[derive(Default)]
pub(super) struct Subscriptions {
    table: Mutex<Table>,
    last_number: AtomicU64,
    message_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Table {
    by_kind: [BTreeMap<Bytes, Listeners>; 3],
    bytes: usize,
}

/// One client's subscriptions, which end when it is dropped.
pub struct Subscriber {
    subscriptions: Arc<Subscriptions>,
    number: u64,
    mailbox: Arc<Mailbox>,
    names: Mutex<[BTreeSet<Bytes>; 3]>,
}

impl Subscriptions {
    pub fn new_subscriber(self: &Arc<Self>) -> Subscriber {
        Subscriber {
            subscriptions: self.clone(),
            number: self.last_number.fetch_add(1, Relaxed),
            mailbox: Arc::default(),
            names: Mutex::default(),
        }
    }

    /// Returns how many subscriptions have got the message.
    pub fn deliver(&self, message: Message) -> u64 {
        let message = HeldMessage::new(message, &self.message_bytes);
        let table = self.table.lock();
        let kind = if message.is_sharded {
            Kind::Sharded
        } else {
            Kind::Channel
        };
        let named = table.by_kind[kind as usize].get_key_value(&message.channel);
        let patterns = table.by_kind[Kind::Pattern as usize].iter();
        let matching = patterns
            .filter(|(pattern, _)| !message.is_sharded && glob::matches(pattern, &message.channel));

        let named = named.map(|found| (kind, found));
        let mut received = 0;
        for (kind, (name, listeners)) in named
            .into_iter()
            .chain(matching.map(|it| (Kind::Pattern, it)))
        {
            for (mailbox, reach) in listeners.values() {
                let delivery = || Delivery {
                    kind,
                    name: name.clone(),
                    message: message.clone(),
                };
                received += u64::from(reach.meets(&message.publisher) && mailbox.put(delivery()));
            }
        }
        received
    }

    /// The number of subscriptions to each name, as far as `asker` may know of them.
    pub fn count(&self, kind: Kind, names: Option<&[Bytes]>, asker: &Reach) -> Vec<(Bytes, u64)> {
        let table = self.table.lock();
        let all = &table.by_kind[kind as usize];
        let count = |(name, listeners): (&Bytes, &Listeners)| {
            let visible = listeners.values().filter(|(_, reach)| reach.meets(asker));
            Some((name.clone(), visible.count() as u64)).filter(|(_, count)| *count > 0)
        };
        match names {
            Some(names) => names
                .iter()
                .filter_map(|it| all.get_key_value(it))
                .filter_map(count)
                .collect(),
            None => all.iter().filter_map(count).collect(),
        }
    }

    /// Whether a channel or pattern that has a subscriber begins so.
    pub fn has_prefix(&self, prefix: &'static [u8]) -> bool {
        let table = self.table.lock();
        table.by_kind.iter().any(|names| {
            let first = names.range(Bytes::from_static(prefix)..).next();
            first.is_some_and(|(name, _)| name.starts_with(prefix))
        })
    }
}

impl Subscriber {
    pub fn subscribe(&self, kind: Kind, name: &[u8], reach: Reach) -> Result<(), Error> {
        match kind {
            Kind::Pattern => check_size("pattern", name.len(), MAX_PATTERN_BYTES)?,
            _ => check_size("channel", name.len(), MAX_KEY)?,
        }
        let names = &mut self.names.lock()[kind as usize];
        if names.contains(name) {
            return Ok(());
        }
        let Table { by_kind, bytes } = &mut *self.subscriptions.table.lock();
        let all = &mut by_kind[kind as usize];
        let has_most_patterns =
            kind == Kind::Pattern && all.len() >= MAX_PATTERNS && !all.contains_key(name);
        if *bytes > MAX_BYTES || has_most_patterns {
            let detail = "the node has as many subscriptions as it can hold";
            return Err(Error::new(Code::Refused, detail));
        }
        // A slice of the command would keep all of that in memory.
        let name = Bytes::copy_from_slice(name);
        *bytes += OVERHEAD + name.len();
        let listeners = all.entry(name.clone()).or_default();
        listeners.insert(self.number, (self.mailbox.clone(), reach));
        names.insert(name);
        Ok(())
    }

    pub fn unsubscribe(&self, kind: Kind, name: &Bytes) {
        if !self.names.lock()[kind as usize].remove(name) {
            return;
        }
        let Table { by_kind, bytes } = &mut *self.subscriptions.table.lock();
        *bytes -= OVERHEAD + name.len();
        let all = &mut by_kind[kind as usize];
        if let Some(listeners) = all.get_mut(name) {
            listeners.remove(&self.number);
            if listeners.is_empty() {
                all.remove(name);
            }
        }
    }

    pub fn names(&self, kind: Kind) -> Vec<Bytes> {
        self.names.lock()[kind as usize].iter().cloned().collect()
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.names.lock()[kind as usize].len()
    }

    pub fn is_subscribed(&self) -> bool {
        self.names.lock().iter().any(|names| !names.is_empty())
    }

    /// Takes out, one by one, the deliveries that wait now and whose subscriptions have not ended.
    pub fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        let waiting = std::iter::from_fn(|| self.mailbox.take()).take(self.mailbox.len());
        waiting.filter(|it| self.names.lock()[it.kind as usize].contains(&it.name))
    }

    /// Resolves when deliveries may be waiting.
    pub async fn mail(&self) {
        self.mailbox.mail().await;
    }

    /// Cancelled once the subscriber has fallen too far behind, and lost messages. Its connection must be closed.
    pub fn overflowed(&self) -> &CancellationToken {
        &self.mailbox.overflowed
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        for kind in [Kind::Channel, Kind::Pattern, Kind::Sharded] {
            for name in self.names(kind) {
                self.unsubscribe(kind, &name);
            }
        }
    }
}
