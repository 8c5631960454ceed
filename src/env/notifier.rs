//! Wakes background tasks when there may be work for them.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

/// Like a `watch` channel without a value. Unlike `watch`, it wakes its listeners in a fixed order,
/// which a simulated run needs in order to be repeatable.
#[derive(Default)]
pub struct Notifier {
    /// How many notifications there have been. It lets a busy listener notice those that it missed.
    count: AtomicU64,
    waiters: Notify,
}

/// One task's subscription to a [`Notifier`].
pub struct Listener<'a> {
    notifier: &'a Notifier,
    /// The notifier's count when the last wait ended.
    last_count: u64,
}

impl Notifier {
    /// Wakes every listener. One that is not waiting returns from its next wait at once.
    pub fn notify(&self) {
        self.count.fetch_add(1, SeqCst);
        self.waiters.notify_waiters();
    }

    /// Subscribes to the notifications from here on.
    pub fn listen(&self) -> Listener<'_> {
        Listener {
            notifier: self,
            last_count: self.count.load(SeqCst),
        }
    }
}

impl Listener<'_> {
    /// Returns after `longest`, or as soon as there has been a notification since the last wait.
    pub async fn wait(&mut self, longest: Duration) {
        // Register before reading the count, or a notification between the two would be missed.
        let notified = self.notifier.waiters.notified();
        if self.notifier.count.load(SeqCst) == self.last_count {
            let _ = tokio::time::timeout(longest, notified).await;
        }
        self.last_count = self.notifier.count.load(SeqCst);
    }
}
