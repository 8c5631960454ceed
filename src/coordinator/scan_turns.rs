//! Makes large scans take turns. To decode and merge a page keeps a thread busy for milliseconds, and
//! many pages that arrive together would hold up every other request.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Code, Error};

/// A scan of so many keys or fewer needs no turn.
const SMALL_SCAN: usize = 256;
/// A scan that takes longer waits for a disk or a peer, and goes on without its turn.
const LONGEST_TURN: Duration = Duration::from_millis(50);

pub(super) struct ScanTurns(Semaphore);

impl ScanTurns {
    pub fn new() -> Self {
        Self(Semaphore::new(1))
    }

    pub async fn run<T>(
        &self,
        keys: usize,
        deadline: Instant,
        scan: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut scan = pin!(scan);
        if keys > SMALL_SCAN {
            let turn = timeout_at(deadline, self.0.acquire()).await;
            let _turn = turn.map_err(|_| {
                let detail = "other scans kept this node busy until the deadline";
                Error::new(Code::DeadlinePassed, detail)
            })?;
            if let Ok(outcome) = timeout(LONGEST_TURN, &mut scan).await {
                return outcome;
            }
        }
        scan.await
    }
}
