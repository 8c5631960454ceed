//! The host of a real process.
#![expect(
    clippy::disallowed_methods,
    reason = "this is where the real clock and randomness come in"
)]

use std::time::SystemTime;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::host::Host;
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

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime
            .spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}
