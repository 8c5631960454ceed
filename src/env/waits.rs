//! How work on a thread of its own, such as a Lua script, waits for a future of the node.

use std::sync::{Arc, mpsc};

use futures_util::future::BoxFuture;

pub type WaitingWork = Box<dyn FnOnce(Waits) + Send>;

/// Hands futures to whoever runs them.
#[derive(Clone)]
pub struct Waits(Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>);

impl Waits {
    pub fn new(hand_over: impl Fn(BoxFuture<'static, ()>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(hand_over))
    }

    /// Blocks until the future has ended. `None` if it was dropped, as when the node stops.
    pub fn block_on<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = mpsc::channel();
        (self.0)(Box::pin(async move { _ = sender.send(future.await) }));
        result.recv().ok()
    }
}
