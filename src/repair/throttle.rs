//! Keeps background work to a rate, so that it leaves room for requests.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::env::Env;
use crate::version::Records;

/// Small records cost more in work than in bytes, so each is charged as at least this.
const RECORD_COST: usize = 1024;
/// The charge for a record that was only looked at.
pub const LOOK_COST: usize = 128;
/// Shorter sleeps than this would be rounded up by the timer.
const SLACK: Duration = Duration::from_millis(5);

pub struct Throttle {
    env: Env,
    per_second: f64,
    /// When what was spent so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Throttle {
    pub fn new(env: &Env, per_second: u64) -> Self {
        Self {
            env: env.clone(),
            per_second: per_second.max(1) as f64,
            paid_at: Mutex::new(env.now()),
        }
    }

    pub async fn spend(&self, amount: usize) {
        let now = self.env.now();
        let paid_at = {
            let mut paid_at = self.paid_at.lock();
            *paid_at = now.max(*paid_at) + Duration::from_secs_f64(amount as f64 / self.per_second);
            *paid_at
        };
        if paid_at > now + SLACK {
            tokio::time::sleep_until(paid_at).await
        } else {
            tokio::task::yield_now().await
        }
    }
}

pub fn cost_of(records: &Records) -> usize {
    records
        .iter()
        .map(|(_, record)| record.size().max(RECORD_COST))
        .sum()
}
