//! Has a crowded node finish the requests that it has begun before it begins many more.
//!
//! Thousands of requests that advance side by side push each other out of the processor's caches, and
//! all end late. So new ones wait in line, and only a few begin in each pass of the runtime over its
//! ready tasks. While the node waits for disks or peers, a pass takes no time, and the line holds nobody up.

use tokio::sync::Semaphore;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use crate::{Code, Error};

const STARTS_PER_PASS: usize = 128;

pub(super) struct Pacer {
    starts: Semaphore,
}

impl Pacer {
    pub fn new() -> Self {
        Self {
            starts: Semaphore::new(STARTS_PER_PASS),
        }
    }

    /// Refuses a request that would be left with less than a quarter of its time.
    pub async fn wait(&self, began: Instant, deadline: Instant) -> Result<(), Error> {
        let last_start = deadline - (deadline - began) / 4;
        let Ok(_start) = timeout_at(last_start, self.starts.acquire()).await else {
            let detail = "too many requests are ahead of this one at this node";
            return Err(Error::new(Code::Overloaded, detail));
        };
        yield_now().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::join_all;
    use futures_util::poll;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(4);

    #[tokio::test(start_paused = true)]
    async fn an_idle_node_holds_nobody_up() {
        let (pacer, began) = (Pacer::new(), Instant::now());
        let outcomes = join_all((0..1000).map(|_| pacer.wait(began, began + TIMEOUT))).await;
        assert!(outcomes.iter().all(Result::is_ok));
        assert_eq!(began.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_is_refused_while_it_has_time_left() {
        let (pacer, began) = (Pacer::new(), Instant::now());
        let wait = || Box::pin(pacer.wait(began, began + TIMEOUT));
        // These are never run again, as in a pass that does not end.
        let mut ahead = Vec::from_iter((0..STARTS_PER_PASS).map(|_| wait()));
        for request in &mut ahead {
            assert!(poll!(request).is_pending());
        }
        assert_eq!(wait().await.unwrap_err().code, Code::Overloaded);
        assert_eq!(began.elapsed(), Duration::from_secs(3));
    }
}
