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

/// The same, but it reads more where the namespace's writes wait for less.
pub fn reading_client(client: &Client, namespace: &str, settings: &NamespaceSettings) -> Client {
    majority_client(client, namespace).with_options(reading_options(settings))
}

/// A majority in each region if writes wait for one region only, and the namespace's own R if that makes up for a W
/// below a majority.
fn reading_options(settings: &NamespaceSettings) -> Options {
    let mut options = majorities();
    if settings.regional_w == Some(RegionalQuorum::Local) {
        (options.r, options.regional_r) = (None, Some(RegionalQuorum::Each));
    } else if let (Some(n), Some(r), Some(w)) = (settings.n, settings.r, settings.w) {
        let [r_count, w_count, majority] = [r, w, Quorum::Majority].map(|it| it.of(n.into()));
        if w_count < majority && r_count > majority {
            options.r = Some(r);
        }
    }
    options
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_beyond_a_majority_only_to_meet_the_writes() {
        let (one, majority, all) = (Quorum::Count(1), Quorum::Majority, Quorum::All);
        for (r, w, expected) in [
            (all, one, all),
            (one, one, majority),
            (all, majority, majority),
        ] {
            let settings = NamespaceSettings {
                n: Some(3),
                r: Some(r),
                w: Some(w),
                ..NamespaceSettings::default()
            };
            assert_eq!(reading_options(&settings).r, Some(expected));
        }
    }
}
