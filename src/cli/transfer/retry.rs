//! What lets a long transfer outlast a busy or changing cluster: patient quorums, and retries.

use std::time::Duration;

use crate::{Applied, Client, Code, Error, NamespaceSettings, Options, Quorum, RegionalQuorum};

/// The pause doubles from 100 ms, so all retries together take about half a minute.
const RETRIES: u32 = 8;

/// A client that reads and writes with strict majorities, whatever the namespace's settings. So it
/// sees every write that a majority has acknowledged. It does not fetch large values.
pub fn majority_client(client: &Client, namespace: &str) -> Client {
    client
        .namespace(namespace)
        .with_options(majorities())
        .keeping_manifests()
}

/// The same, but where the namespace's writes wait for one region only, it reads a majority in each.
pub fn reading_client(client: &Client, namespace: &str, settings: &NamespaceSettings) -> Client {
    let mut options = majorities();
    if settings.regional_w == Some(RegionalQuorum::Local) {
        (options.r, options.regional_r) = (None, Some(RegionalQuorum::Each));
    }
    client
        .namespace(namespace)
        .with_options(options)
        .keeping_manifests()
}

fn majorities() -> Options {
    Options {
        r: Some(Quorum::Majority),
        w: Some(Quorum::Majority),
        sloppy: Some(false),
        timeout: Some(Duration::from_secs(25)),
        ..Options::default()
    }
}

pub async fn with_retries<T>(request: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for attempt in 0..RETRIES {
        match request().await {
            Err(error) if is_retryable(&error) => {
                tokio::time::sleep(Duration::from_millis(100 << attempt)).await;
            }
            result => return result,
        }
    }
    request().await
}

/// Whether the request changed nothing, and failed for a reason that may pass.
pub fn is_retryable(error: &Error) -> bool {
    error.applied == Applied::No
        && matches!(
            error.code,
            Code::Unavailable | Code::Overloaded | Code::DeadlinePassed
        )
}
