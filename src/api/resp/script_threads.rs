//! Runs Lua away from the threads that serve requests, a few scripts at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::env::{Env, Waits};
use crate::{Code, Error};

/// With the limits of one script, this bounds the processor time and the memory of all.
const MAX_RUNNING: usize = 4;
/// A script that then takes all of its time still ends within the deadline of a block.
const MAX_WAIT: Duration = Duration::from_millis(1200);

pub struct ScriptThreads {
    env: Env,
    turns: Arc<Semaphore>,
}

impl ScriptThreads {
    pub fn new(env: Env) -> Self {
        Self {
            env,
            turns: Arc::new(Semaphore::new(MAX_RUNNING)),
        }
    }

    /// An error is the node's, and no fault of the script.
    pub async fn run<T: Send + 'static>(
        &self,
        script: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.await_turn().await?;
        // The script keeps its turn even if its client goes away.
        let outcome = self.env.compute(move || {
            let _turn = turn;
            script()
        });
        outcome.await.ok_or_else(broken_off)
    }

    /// For a script whose commands may have to wait.
    pub async fn run_with_waits<T: Send + 'static>(
        &self,
        script: impl FnOnce(Waits) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let _turn = self.await_turn().await?;
        let outcome = self.env.compute_with_waits(script).await;
        outcome.ok_or_else(broken_off)
    }

    async fn await_turn(&self) -> Result<OwnedSemaphorePermit, Error> {
        match timeout(MAX_WAIT, self.turns.clone().acquire_owned()).await {
            Ok(Ok(turn)) => Ok(turn),
            _ => Err(Error::new(Code::Overloaded, "too many scripts are running")),
        }
    }
}

fn broken_off() -> Error {
    Error::new(Code::Internal, "the script was broken off")
}
