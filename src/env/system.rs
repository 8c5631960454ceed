//! The host of a real process.
#![expect(
    clippy::disallowed_methods,
    reason = "this is where the real clock and randomness come in"
)]

use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::host::Host;
use super::waits::{WaitingWork, Waits};
use crate::protocol::WallTime;

/// The system's clock and randomness, and a tokio runtime.
pub struct SystemHost {
    runtime: Handle,
    stop: CancellationToken,
}

impl SystemHost {
    /// Tasks run on the current runtime until `stop` is cancelled.
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            runtime: Handle::current(),
            stop,
        }
    }
}

impl Host for SystemHost {
    fn wall(&self) -> WallTime {
        SystemTime::now().into()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        self.runtime.spawn_blocking(work);
    }

    fn compute_with_waits(&self, work: WaitingWork) -> BoxFuture<'static, ()> {
        // The work blocks until each has ended, so this holds one at most.
        let (hand_over, mut futures) = mpsc::unbounded_channel();
        let waits = Waits::new(move |mut future| {
            // Most end at once, which spares two switches of thread.
            if (&mut future).now_or_never().is_none() {
                let _ = hand_over.send(future);
            }
        });
        self.runtime.spawn_blocking(move || work(waits));
        Box::pin(async move {
            while let Some(future) = futures.recv().await {
                future.await;
            }
        })
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime
            .spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}
