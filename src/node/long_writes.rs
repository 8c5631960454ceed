//! Limits how many bytes of long values are on their way to the replicas at once.
//!
//! More would not be written sooner. They would overflow the queues to the peers after this node
//! had done its part, and each copy of them would miss the processor's cache.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::{Code, Error};

/// The bytes that may be under way.
const CAPACITY: usize = 2 << 20;
/// The most that one write is charged, so that eight writes of any size can overlap.
const MAX_CHARGE: usize = CAPACITY / 8;
/// If no long write ends for this long while the local disk keeps up, those under way are taken
/// to wait for a silent replica. They give up their room, or they would hold up writes to others.
const STALL: Duration = Duration::from_millis(250);

pub(super) struct LongWriteLimiter {
    /// One permit for each byte.
    room: Semaphore,
    /// Counts the writes that ended while they held room, to tell a stall from slow progress.
    finished: AtomicUsize,
}

impl LongWriteLimiter {
    pub fn new() -> Self {
        Self {
            room: Semaphore::new(CAPACITY),
            finished: AtomicUsize::new(0),
        }
    }

    /// Runs `write` once there is room for its `bytes`. Writes get room in the order of arrival.
    pub async fn run<T>(
        &self,
        bytes: usize,
        request_timeout: Duration,
        is_disk_behind: impl Fn() -> bool,
        write: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        // A write that began later than this would spend its effort and still miss the deadline.
        let longest_wait = request_timeout / 2;
        let charge = bytes.min(MAX_CHARGE) as u32;
        let room = timeout(longest_wait, self.room.acquire_many(charge))
            .await
            .map_err(|_| Error::new(Code::Overloaded, "too many long values are being written"))?;

        let mut write = pin!(write);
        let mut finished_before = self.finished.load(Relaxed);
        loop {
            if let Ok(outcome) = timeout(STALL, &mut write).await {
                self.finished.fetch_add(1, Relaxed);
                return outcome;
            }
            let finished = self.finished.load(Relaxed);
            if finished == finished_before && !is_disk_behind() {
                break;
            }
            finished_before = finished;
        }

        drop(room);
        write.await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_whose_turn_comes_too_late_is_never_begun() {
        let limiter = LongWriteLimiter::new();
        let start = Instant::now();
        let step = Duration::from_millis(100);
        let write = || async {
            let began = start.elapsed();
            sleep(step).await;
            Ok(began)
        };

        let writes = (0..17).map(|_| limiter.run(CAPACITY, step * 3, || false, write()));
        let outcomes = join_all(writes)
            .await
            .into_iter()
            .map(|outcome| outcome.map_err(|error| error.code));
        let expected = [
            [Ok(Duration::ZERO); 8].as_slice(),
            &[Ok(step); 8],
            &[Err(Code::Overloaded)],
        ]
        .concat();
        assert_eq!(Vec::from_iter(outcomes), expected);
    }

    #[tokio::test(start_paused = true)]
    async fn writes_go_past_a_silent_replica_but_not_past_a_slow_disk() {
        for (is_disk_behind, turn) in [(false, STALL), (true, 4 * STALL)] {
            let limiter = LongWriteLimiter::new();
            let start = Instant::now();
            let write = || async {
                let began = start.elapsed();
                sleep(4 * STALL).await;
                Ok(began)
            };

            let writes =
                (0..9).map(|_| limiter.run(CAPACITY, 20 * STALL, || is_disk_behind, write()));
            assert_eq!(join_all(writes).await.pop().unwrap().unwrap(), turn);
        }
    }
}
