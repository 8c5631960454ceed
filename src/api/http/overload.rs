//! Delays `503 overloaded` responses, so that a flood of them does not take all of a node's time.
//!
//! Refusing a small request over TCP costs about a fifth of serving it, so at five times its
//! capacity a node would do nothing else. A delayed response also delays its connection's next
//! request.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Refusals that are this far apart, on average over `BURST`, go out at once.
const SPACING: Duration = Duration::from_millis(4);
const BURST: Duration = Duration::from_secs(1);
/// Well within the default deadline.
const MAX_DELAY: Duration = Duration::from_secs(3);

/// A leaky bucket. It holds the time at which the bucket will be empty. Each refusal moves that
/// `SPACING` later, and waits for as long as it lies more than `BURST` ahead.
pub(super) struct OverloadThrottle(Mutex<Instant>);

impl OverloadThrottle {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub async fn wait_for_turn(&self) {
        if let Some(turn) = self.take_turn() {
            sleep_until(turn).await;
        }
    }

    /// When the next refusal may go out, or `None` for at once.
    fn take_turn(&self) -> Option<Instant> {
        let mut empty_at = self.0.lock();
        let now = Instant::now();
        *empty_at = (now.max(*empty_at) + SPACING).min(now + BURST + MAX_DELAY);
        let delay = (*empty_at - now).saturating_sub(BURST);
        (!delay.is_zero()).then_some(now + delay)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_flood_is_held_and_never_for_long() {
        let throttle = OverloadThrottle::new();
        for (count, longest) in [
            (250, Duration::ZERO),
            (5000, MAX_DELAY),
            (250, Duration::ZERO),
        ] {
            let start = Instant::now();
            join_all((0..count).map(|_| throttle.wait_for_turn())).await;
            assert_eq!(start.elapsed(), longest);
            tokio::time::sleep(BURST).await;
        }
    }
}
