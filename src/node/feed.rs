//! Serves a follower of a change feed, who may wait for the next change.

use std::time::Duration;

use super::requests::DataService;
use crate::Error;
use crate::coordinator::Waiter;
use crate::protocol::{FeedRequest, Response, check_wait};

/// Lets a write reach the logs of all its replicas, so that it is seldom reported twice.
const LINGER: Duration = Duration::from_millis(10);

pub(super) async fn follow(
    data: &DataService,
    mut request: FeedRequest,
) -> Result<Response, Error> {
    let coordinator = data.keyspace().coordinator();
    let env = coordinator.env();
    let end = env.now() + check_wait(request.at_most)?;
    let mut look = data.feed(&request).await?;

    let mut waiter: Option<Waiter> = None;
    while look.page.items.is_empty() && env.now() < end {
        request.cursor = Some(look.page.cursor.clone());
        match &mut waiter {
            _ if !look.page.caught_up => {}
            Some(waiter) => {
                if look.is_partial {
                    waiter.step_aside();
                }
                waiter.sleep(Some(end)).await?;
                tokio::time::sleep(LINGER).await;
                waiter.arm().await;
            }
            None => {
                let namespace = coordinator.member()?.find_namespace(&request.namespace)?.id;
                waiter
                    .insert(coordinator.feed_waiter(namespace)?)
                    .arm()
                    .await;
            }
        }
        look = data.feed(&request).await?;
    }
    Ok(Response::Feed(look.page))
}
