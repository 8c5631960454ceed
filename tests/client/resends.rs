//! The client sends a conditional write to another node when the first falls silent with it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ringkv::{NamespaceSettings, Options};

use crate::cluster::Cluster;
use crate::relay::MARKED;

#[tokio::test]
async fn a_conditional_write_whose_answer_is_lost_is_applied_once() {
    let cluster = Cluster::start(3, 3).await;
    let mut settings = NamespaceSettings::default();
    settings.transactions = Some(true);
    let founder = cluster.client().await;
    founder.put_namespace("shop", settings).await.unwrap();

    for (namespace, key) in [("default", None), ("default", Some("k")), ("shop", None)] {
        let mut options = Options::default();
        options.timeout = Some(Duration::from_secs(30));
        let plain = cluster.client().await.namespace(namespace);
        let plain = plain.with_options(options.clone());
        options.idempotency_key = key.map(String::from);
        let name = format!("log {key:?}");

        // The first node that gets the append applies it, and its answer is lost.
        plain.get(&name).await.unwrap();
        cluster.marked();
        for relay in &cluster.relays {
            relay.freeze_after_mark.store(true, SeqCst);
        }
        let spare_the_others = async {
            while !cluster.relays.iter().any(|it| it.frozen.load(SeqCst)) {
                tokio::task::yield_now().await;
            }
            for relay in &cluster.relays {
                relay.freeze_after_mark.store(false, SeqCst);
            }
        };
        let sender = plain.with_options(options);
        let (length, ()) = tokio::join!(sender.append(&name, MARKED), spare_the_others);

        assert_eq!(length.unwrap(), MARKED.len() as u64, "{namespace} {key:?}");
        let sends = cluster.marked();
        assert!(sends.iter().filter(|&&it| it > 0).count() > 1, "{sends:?}");
        for relay in &cluster.relays {
            relay.frozen.store(false, SeqCst);
        }
        let read = plain.get(&name).await.unwrap();
        assert_eq!(read.entries[0].value.bytes, MARKED);
    }
}
