//! Keeps work on files off the threads that serve requests.

#[expect(
    clippy::disallowed_methods,
    reason = "the simulator runs `Core`, not this file"
)]
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
