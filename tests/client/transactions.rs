//! `Client::transaction`, beside other clients.

use futures_util::future::try_join_all;
use ringkv::{Client, Code, Error, NamespaceSettings, Read, Selection};

use crate::cluster::Cluster;

async fn bank(cluster: &Cluster) -> Client {
    let client = cluster.client().await;
    let mut settings = NamespaceSettings::default();
    settings.transactions = Some(true);
    client.put_namespace("bank", settings).await.unwrap();
    client.namespace("bank")
}

fn balance(read: Read) -> i64 {
    let text = |bytes| str::from_utf8(bytes).unwrap().parse().unwrap();
    read.entries.first().map_or(0, |it| text(&it.value.bytes))
}

#[tokio::test]
async fn racing_transfers_keep_the_sum_and_no_reader_sees_half() -> Result<(), Error> {
    let cluster = Cluster::start(3, 3).await;
    let bank = bank(&cluster).await;
    let transfers = async || {
        for _ in 0..10 {
            let transfer = |tx: Client| async move {
                let from = balance(tx.get("a").await?);
                let to = balance(tx.get("b").await?);
                assert_eq!(from + to, 0);
                tx.put("a", (from - 1).to_string(), None).await?;
                tx.put("b", (to + 1).to_string(), None).await
            };
            bank.transaction(transfer).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..3).map(|_| transfers())).await?;
    assert_eq!(balance(bank.get("b").await?), 30);
    Ok(())
}

#[tokio::test]
async fn a_transaction_sees_its_own_writes_and_an_error_drops_them() -> Result<(), Error> {
    let cluster = Cluster::start(1, 1).await;
    let bank = &bank(&cluster).await;
    let body = |tx: Client, stock: i64| async move {
        let written = tx.put("order", "draft", None).await?;
        tx.put("order", "placed", Some(written.context)).await?;
        tx.map("cart").put("tea", "1", None).await?;
        assert_eq!(
            tx.map("cart")
                .list(&Selection::default())
                .await?
                .items
                .len(),
            1
        );
        assert!(bank.get("order").await?.entries.is_empty());
        tx.add("stock", stock, Some(0)).await
    };

    let refused = bank.transaction(|tx| body(tx, -1)).await.unwrap_err();
    assert_eq!(refused.code, Code::ConditionFailed);
    assert!(bank.scan(&Selection::default()).await?.items.is_empty());
    assert_eq!(bank.transaction(|tx| body(tx, 1)).await?, 1);
    assert_eq!(bank.get("order").await?.entries[0].value.bytes, "placed");
    Ok(())
}
