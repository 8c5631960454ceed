//! Keeps a flood of refusals from taking all of a node's time.
//!
//! To refuse a small request over TCP costs about a fifth of serving it, so at five times its capacity a node
//! would do nothing else. An answer that is held back also holds back its connection's next request.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Refusals that are this far apart, on average over `BURST`, go out at once.
const SPACING: Duration = Duration::from_millis(4);
const BURST: Duration = Duration::from_secs(1);
/// Well within the default deadline.
const MAX_HOLD: Duration = Duration::from_secs(3);

/// Holds the time of the last turn, plus `BURST`.
pub(super) struct Refusals(Mutex<Instant>);

impl Refusals {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub async fn await_turn(&self) {
        let (now, turn);
        {
            let mut last = self.0.lock();
            now = Instant::now();
            *last = (now.max(*last) + SPACING).min(now + BURST + MAX_HOLD);
            turn = (*last - now).saturating_sub(BURST);
        }
        if !turn.is_zero() {
            sleep_until(now + turn).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_flood_is_held_and_never_for_long() {
        let refusals = Refusals::new();
        for (count, longest) in [
            (250, Duration::ZERO),
            (5000, MAX_HOLD),
            (250, Duration::ZERO),
        ] {
            let start = Instant::now();
            join_all((0..count).map(|_| refusals.await_turn())).await;
            assert_eq!(start.elapsed(), longest);
            tokio::time::sleep(BURST).await;
        }
    }
}
