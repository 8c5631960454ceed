//! Waiting, with a deadline, for something to become true.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::violation::{Verdict, Violation};

/// How long the cluster may take over what it must do in the end.
pub const PATIENCE: Duration = Duration::from_secs(120);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// Paces the attempts of a polling loop.
pub struct Poller {
    start: Instant,
    timeout: Duration,
}

impl Poller {
    pub fn new(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            timeout,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Pauses before the next attempt, for longer as time goes on. Once the time is up, fails with
    /// `violation`, which says what is still wrong.
    pub async fn wait(&self, mut violation: Violation) -> Verdict {
        let waited = self.elapsed();
        if waited >= self.timeout {
            if !waited.is_zero() {
                violation.detail = format!("after {waited:.0?}, {}", violation.detail);
            }
            return Err(violation);
        }

        let pause = (waited / 8).max(SHORTEST_PAUSE);
        sleep(pause.min(self.timeout - waited)).await;
        Ok(())
    }
}
