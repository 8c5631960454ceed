//! Wakes background tasks when there may be work for them.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

/// Like a `watch` channel without a value, but it wakes its listeners in a fixed order.
#[derive(Default)]
pub struct Notifier {
    rings: AtomicU64,
    notify: Notify,
}

pub struct Listener<'a> {
    notifier: &'a Notifier,
    heard: u64,
}

impl Notifier {
    pub fn ring(&self) {
        self.rings.fetch_add(1, SeqCst);
        self.notify.notify_waiters();
    }

    pub fn listen(&self) -> Listener<'_> {
        Listener {
            notifier: self,
            heard: self.rings.load(SeqCst),
        }
    }
}

impl Listener<'_> {
    /// Returns after `longest`, or as soon as the bell has rung since the last wait.
    pub async fn wait(&mut self, longest: Duration) {
        let rung = self.notifier.notify.notified();
        if self.notifier.rings.load(SeqCst) == self.heard {
            let _ = tokio::time::timeout(longest, rung).await;
        }
        self.heard = self.notifier.rings.load(SeqCst);
    }
}
