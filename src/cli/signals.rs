//! The ways in which a long-running command is told to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Catches SIGTERM and Ctrl-C from the moment that it is made.
pub(super) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    input_closed: CancellationToken,
}

impl StopSignals {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            input_closed: CancellationToken::new(),
        })
    }

    /// Also stops when the standard input ends. A pipe from the parent does so however the parent
    /// dies.
    pub(super) fn watch_input(&self) {
        let closed = self.input_closed.clone();
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            closed.cancel();
        });
    }

    pub(super) async fn received(&mut self) {
        tokio::select! {
            biased;
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            () = self.input_closed.cancelled() => {}
        }
    }
}
