//! Waiting for a change, and for an item.

use std::time::Duration;

use ringkv::Error;
use tokio::time::timeout;

use crate::cluster::Cluster;

const BRIEF: Duration = Duration::from_millis(100);
const LONG: Duration = Duration::from_secs(100);

#[tokio::test]
async fn a_waiter_gets_the_next_value_or_item_and_one_that_was_dropped_takes_none()
-> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let client = cluster.client().await;
    let absent = client.get("flag").await?;
    let write = async {
        assert!(
            client
                .wait_for_change("flag", &absent, BRIEF)
                .await?
                .entries
                .is_empty()
        );
        client.put("flag", "on", None).await
    };
    let (changed, _) = tokio::try_join!(client.wait_for_change("flag", &absent, LONG), write)?;
    assert_eq!(changed.entries[0].value.bytes, "on");

    let jobs = client.list("jobs");
    assert!(jobs.pop_front_or_wait(1, BRIEF).await?.is_empty());
    assert!(
        timeout(10 * BRIEF, jobs.pop_front_or_wait(1, LONG))
            .await
            .is_err()
    );
    let (popped, _) =
        tokio::try_join!(jobs.pop_front_or_wait(1, LONG), jobs.push_back(["a", "b"]))?;
    assert_eq!(popped, ["a"]);
    assert_eq!(jobs.range(..).await?, ["b"]);

    let scores = client.sorted_set("scores");
    let (lowest, _) = tokio::try_join!(
        scores.pop_lowest_or_wait(1, LONG),
        scores.add([("b", 2.0), ("a", 1.0)])
    )?;
    assert_eq!(lowest[0].member, "a");
    Ok(())
}
