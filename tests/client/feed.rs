//! Following a namespace's changes.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use ringkv::{Changes, Code, Error, NamespaceSettings};

use crate::cluster::Cluster;

#[tokio::test]
async fn a_stream_brings_every_key_and_ends_when_its_feed_does() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let client = cluster.client().await;
    let mut settings = NamespaceSettings::default();
    settings.changes = Some(Changes::KeptFor(Duration::from_secs(3600)));
    client.put_namespace("default", settings.clone()).await?;

    let feed = client.feed().prefix("user:").with_values();
    let cursor = feed.now().await?;
    let mut pages = pin!(feed.follow(cursor.clone()));
    let write = async {
        for number in 0..20 {
            client.put(format!("user:{number}"), "new", None).await?;
            client.put("other", "unseen", None).await?;
        }
        Ok::<_, Error>(())
    };
    let follow = async {
        let mut copy = BTreeMap::new();
        while copy.values().filter(|&it| it == "new").count() < 20 {
            for item in pages.try_next().await?.unwrap().items {
                assert!(item.key.starts_with(b"user:"));
                copy.extend(
                    item.entries
                        .first()
                        .map(|it| (item.key, it.value.bytes.clone())),
                );
            }
        }
        Ok(())
    };
    tokio::try_join!(write, follow)?;

    settings.changes = Some(Changes::Off);
    client.put_namespace("default", settings.clone()).await?;
    let ends: Vec<_> = feed
        .follow(cursor)
        .map(|it| it.unwrap_err().code)
        .collect()
        .await;
    assert_eq!(ends, [Code::CursorExpired]);
    Ok(())
}
