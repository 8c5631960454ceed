//! Lets only so many bytes of large values be on their way to the replicas at once.
//!
//! More would not be written sooner. They would overflow the queues to the peers, after this node had done
//! its part, and be copied at each step into memory that is in no cache.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::{Code, Error};

const WINDOW: usize = 2 << 20;
/// So that a few writes of any size can overlap.
const MAX_SHARE: usize = WINDOW / 8;
/// Writes that see none end for so long wait for a silent replica, unless the disk here is behind. They must not
/// hold up those to others.
const JAM: Duration = Duration::from_millis(250);

pub(super) struct LargeWriteLimiter {
    room: Semaphore,
    ended: AtomicUsize,
}

impl LargeWriteLimiter {
    pub fn new() -> Self {
        Self {
            room: Semaphore::new(WINDOW),
            ended: AtomicUsize::new(0),
        }
    }

    /// Writes take their turns in the order of their coming.
    pub async fn pass<T>(
        &self,
        bytes: usize,
        patience: Duration,
        is_disk_behind: impl Fn() -> bool,
        write: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        // A write that begins late would spend its effort and miss the deadline.
        let share = timeout(
            patience / 2,
            self.room.acquire_many(bytes.min(MAX_SHARE) as u32),
        )
        .await;
        let share = share
            .map_err(|_| Error::new(Code::Overloaded, "too many large values are being written"))?;
        let (mut write, mut causal_context) = (pin!(write), None);
        while causal_context.replace(self.ended.load(Relaxed)) != causal_context || is_disk_behind()
        {
            if let Ok(outcome) = timeout(JAM, &mut write).await {
                self.ended.fetch_add(1, Relaxed);
                return outcome;
            }
        }
        drop(share);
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
        let (window, start, step) = (
            LargeWriteLimiter::new(),
            Instant::now(),
            Duration::from_millis(100),
        );
        let write = || async {
            let began = start.elapsed();
            sleep(step).await;
            Ok(began)
        };
        let writes = (0..17).map(|_| window.pass(WINDOW, step * 3, || false, write()));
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
        for (is_disk_behind, turn) in [(false, JAM), (true, 4 * JAM)] {
            let (window, start) = (LargeWriteLimiter::new(), Instant::now());
            let write = || async {
                let began = start.elapsed();
                sleep(4 * JAM).await;
                Ok(began)
            };
            let writes = (0..9).map(|_| window.pass(WINDOW, 20 * JAM, || is_disk_behind, write()));
            assert_eq!(join_all(writes).await.pop().unwrap().unwrap(), turn);
        }
    }
}
