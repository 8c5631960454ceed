//! Keeps background work to a rate, so that it leaves room for requests.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::env::Env;
use crate::version::Records;

/// The rate of a pass over the local disk that is never urgent. It takes about a tenth of a core.
pub const BACKGROUND_RECORDS_PER_SECOND: u64 = 100_000;
/// The bytes charged for a record that was read, and not sent.
pub(super) const VISIT_COST: usize = 128;
/// The least bytes charged for a record that was sent, since small ones cost more work than bytes.
const MIN_RECORD_COST: usize = 1024;
/// A shorter debt is carried over, since the timer would round the sleep up.
const MIN_SLEEP: Duration = Duration::from_millis(5);

/// A rate limit, in bytes or in records. Work is done first and paid for afterwards, by sleeping.
pub struct Throttle {
    env: Env,
    per_second: f64,
    /// When all that was spent so far will have been paid for.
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

    /// Pays for work that was just done. It always yields, so that a loop cannot hold up other
    /// tasks.
    pub async fn spend(&self, amount: usize) {
        let now = self.env.now();
        let price = Duration::from_secs_f64(amount as f64 / self.per_second);
        let paid_at = {
            let mut paid_at = self.paid_at.lock();
            *paid_at = now.max(*paid_at) + price;
            *paid_at
        };

        if paid_at > now + MIN_SLEEP {
            tokio::time::sleep_until(paid_at).await
        } else {
            tokio::task::yield_now().await
        }
    }
}

/// The bytes charged for sending or receiving these records.
pub(super) fn cost_of(records: &Records) -> usize {
    records
        .iter()
        .map(|(_, record)| record.size().max(MIN_RECORD_COST))
        .sum()
}
