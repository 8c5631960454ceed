//! Plain values, and how the client finds a node for them.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use ringkv::{Applied, Client, Code, Entry, Node, Options, Quorum, Settings, Value};

use crate::cluster::{Cluster, fetch, until};
use crate::relay::MARKED;

async fn values(client: &Client, key: &str) -> Vec<Vec<u8>> {
    client
        .get(key)
        .await
        .unwrap()
        .entries
        .into_iter()
        .map(|entry| entry.value.bytes.into())
        .collect()
}

fn keys() -> impl Iterator<Item = String> {
    (0..40).map(|i| format!("k{i}"))
}

#[tokio::test]
async fn values_of_every_size_come_back_as_they_went() {
    let cluster = Cluster::start(3, 3).await;
    let mut options = Options::default();
    options.w = Some(Quorum::All);
    options.timeout = Some(Duration::from_secs(60));
    let client = cluster.client().await.with_options(options);
    for size in [0, 200, 64 << 10, 16 << 20] {
        let value = Value::new(vec![size as u8; size]).with_content_type("text/x");
        let written = client.put(b"\xff\0", value.clone(), None).await.unwrap();
        let read = client.get(b"\xff\0").await.unwrap();
        assert!(
            matches!(&read.entries[..], [entry] if entry.value == value),
            "{size} bytes"
        );
        assert_eq!(Some(&read.entries[0].etag), written.etag.as_ref());
        client.delete(b"\xff\0", Some(read.context)).await.unwrap();
        assert!(client.get(b"\xff\0").await.unwrap().entries.is_empty());
    }
    let error = client
        .put("k", vec![0; (16 << 20) + 1], None)
        .await
        .unwrap_err();
    assert_eq!((error.code, error.applied), (Code::TooLarge, Applied::No));
    assert_eq!(
        client.namespace("nowhere").get("k").await.unwrap_err().code,
        Code::UnknownNamespace
    );
}

#[tokio::test]
async fn a_request_goes_straight_to_a_replica() {
    let cluster = Cluster::start(4, 2).await;
    let client = cluster.client().await;
    // A request may pass over a replica that is still being dialed.
    for key in keys() {
        client.put(key, "", None).await.unwrap();
    }
    let mut used = BTreeSet::new();
    for key in keys() {
        let location = fetch(&cluster.nodes[0], &format!("/v1/locate/default/{key}")).await;
        let replicas = location["replicas"].as_array().unwrap();
        cluster.marked();
        client.put(&key, MARKED, None).await.unwrap();
        for (node, _) in cluster
            .marked()
            .into_iter()
            .enumerate()
            .filter(|(_, count)| *count > 0)
        {
            assert!(
                replicas
                    .iter()
                    .any(|replica| replica["name"] == *node.to_string()),
                "{key} went to {node}"
            );
            used.insert(node);
        }
    }
    assert_eq!(used.len(), 4);
}

#[tokio::test]
async fn a_frozen_node_and_a_stopped_one_are_passed_over() {
    let mut cluster = Cluster::start(3, 3).await;
    let client = cluster.client().await;
    for key in keys() {
        client.put(key, "first", None).await.unwrap();
    }
    cluster.relays[0].frozen.store(true, SeqCst);
    for key in keys() {
        assert_eq!(values(&client, &key).await, [b"first"]);
    }
    for key in keys() {
        client.put(key, "second", None).await.unwrap();
    }
    cluster.nodes.remove(1).stop().await;
    for key in keys() {
        client.put(&key, "third", None).await.unwrap();
        assert_eq!(values(&client, &key).await, [b"third"]);
    }

    cluster.relays[0].frozen.store(false, SeqCst);
    until(async || {
        for key in keys() {
            client.put(key, MARKED, None).await.unwrap();
        }
        cluster.marked()[0] > 0
    })
    .await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_not_sent_again() {
    let cluster = Cluster::start(3, 3).await;
    let client = cluster.client().await;
    let absent = client.get("k").await.unwrap().context;
    cluster
        .relays
        .iter()
        .for_each(|relay| relay.freeze_after_mark.store(true, SeqCst));
    let error = client.put("k", MARKED, Some(absent)).await.unwrap_err();
    assert_eq!(error.applied, Applied::Unknown);
    assert_eq!(cluster.marked().iter().sum::<usize>(), 1);
    // With this context, a second sending would have made a sibling.
    assert_eq!(values(&client, "k").await, [MARKED]);
}

#[tokio::test]
async fn updates_that_race_lose_nothing() {
    fn items(siblings: &[Entry]) -> BTreeSet<u8> {
        siblings
            .iter()
            .flat_map(|entry| entry.value.bytes.to_vec())
            .collect()
    }
    let cluster = Cluster::start(3, 3).await;
    let clients = [
        cluster.client().await,
        cluster.client().await,
        cluster.nodes[2].client(),
    ];
    let shop = async |(client, first): (&Client, u8)| {
        for item in first..first + 30 {
            let add =
                |siblings: &[Entry]| Vec::from_iter(items(siblings).into_iter().chain([item]));
            client.update("cart", add).await.unwrap();
        }
    };
    join_all(clients.iter().zip([0, 30, 60]).map(shop)).await;
    clients[0]
        .update("cart", |siblings| Vec::from_iter(items(siblings)))
        .await
        .unwrap();
    assert_eq!(values(&clients[1], "cart").await, [Vec::from_iter(0..90)]);
}

#[tokio::test]
async fn only_the_clusters_own_certificate_is_trusted() {
    let cluster = Cluster::start(1, 3).await;
    let elsewhere = tempfile::tempdir().unwrap();
    let other = Node::start(Settings::new(elsewhere.path()).quic("127.0.0.1:0"))
        .await
        .unwrap();
    let error = Client::connect([other.quic_addr().to_string()], cluster.ca())
        .await
        .unwrap_err();
    assert!(
        error.code == Code::Unauthorized && error.detail.contains("ca.pem"),
        "{error}"
    );

    let from_windows = format!(
        "\u{feff}{}",
        String::from_utf8(cluster.ca())
            .unwrap()
            .replace('\n', "\r\n")
    );
    Client::connect(&cluster.addresses, from_windows)
        .await
        .unwrap()
        .get("k")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_client_outlives_its_embedded_node() {
    let dir = tempfile::tempdir().unwrap();
    let start = async || {
        let node = Node::start(Settings::new(dir.path()).quic("127.0.0.1:0"))
            .await
            .unwrap();
        node.ready().await.unwrap();
        node
    };
    let node = start().await;
    let old = node.client();
    old.put("k", "kept", None).await.unwrap();
    node.stop().await;
    let error = old.put("k", "late", None).await.unwrap_err();
    assert_eq!(
        (error.code, error.applied),
        (Code::Unavailable, Applied::No)
    );

    let node = start().await;
    let client = node.client();
    assert_eq!(values(&client, "k").await, [b"kept"]);
    drop(node);
    assert_eq!(client.get("k").await.unwrap_err().code, Code::Unavailable);
}
