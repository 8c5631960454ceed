//! Retries for the many requests of one large value, which a brief failure must not undo.

use std::time::Duration;

use crate::{Applied, Code, Error};

/// The pause doubles from 50 ms, so they add up to about 3 s.
const RETRIES: u32 = 6;

/// A request is sent again if it has changed nothing, or if what it may have done is `tolerated`.
pub(super) async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    request: impl Fn() -> F,
    tolerated: Applied,
) -> Result<T, Error> {
    let may_pass = |error: &Error| {
        let is_safe = error.applied == Applied::No || error.applied == tolerated;
        is_safe
            && matches!(
                error.code,
                Code::Unavailable | Code::Overloaded | Code::DeadlinePassed
            )
    };
    for attempt in 0..RETRIES {
        match request().await {
            Err(error) if may_pass(&error) => {
                tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
            }
            outcome => return outcome,
        }
    }
    request().await
}
