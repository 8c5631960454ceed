//! What applications build on ringkv, as they would write it. Each runs on a node in this process.
#![allow(clippy::disallowed_methods, reason = "these tests run in real time")]

use std::time::Duration;

use futures_util::future::join_all;
use ringkv::{
    Aggregate, Answer, Batch, Client, Code, Condition, History, IndexDefinition, IndexType,
    NamespaceSettings, Node, Page, Selection, Settings, Ttl,
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A client, and what keeps its node and data directory alive.
async fn start() -> (Client, impl Sized) {
    let dir = tempfile::tempdir().unwrap();
    let node = Node::start(Settings::new(dir.path()).quic("127.0.0.1:0"))
        .await
        .unwrap();
    node.ready().await.unwrap();
    (node.client(), (node, dir))
}

fn names(page: &Page) -> Vec<&str> {
    page.items
        .iter()
        .map(|item| str::from_utf8(&item.name).unwrap())
        .collect()
}

/// A map from item to amount. Devices that change different items never conflict.
#[tokio::test]
async fn a_shopping_cart() -> Outcome {
    let (client, _node) = start().await;
    let phone = client.map("cart:17");
    let laptop = client.map("cart:17");
    tokio::try_join!(
        phone.put("milk", "2", None),
        laptop.put("bread", "1", None),
        laptop.put("tea", "1", None)
    )?;
    phone.delete("tea", None).await?;
    phone.expire(Duration::from_secs(30 * 24 * 3600)).await?;

    let cart = laptop.list(&Selection::default()).await?;
    assert_eq!(names(&cart), ["bread", "milk"]);
    assert_eq!(cart.items[1].entries[0].value.bytes, "2");
    assert!(cart.items[1].entries[0].expires.is_some());

    laptop.clear().await?;
    assert!(
        client
            .scan(&Selection::prefix("cart:"))
            .await?
            .items
            .is_empty()
    );
    Ok(())
}

/// Products are JSON, and are found by what they say.
#[tokio::test]
async fn a_catalogue() -> Outcome {
    let (client, _node) = start().await;
    for (name, holds) in [
        ("kind", IndexType::String),
        ("price", IndexType::Number),
        ("title", IndexType::Text),
    ] {
        let definition = IndexDefinition::new(format!("$.{name}"), holds).with_prefix("product:");
        client.create_index(name, definition).await?;
        client.wait_for_index(name).await?;
    }
    let products = [
        (
            "product:1",
            r#"{"kind": "tea", "price": 12.1, "title": "Green Sencha"}"#,
        ),
        (
            "product:2",
            r#"{"kind": "tea", "price": 7.2, "title": "Thé vert, green"}"#,
        ),
        (
            "product:3",
            r#"{"kind": "pot", "price": 30, "title": "Green pot"}"#,
        ),
    ];
    for (key, product) in products {
        client.put(key, product, None).await?;
    }

    let green_teas = client
        .query()
        .equals("kind", "tea")
        .matches("title", "green");
    let cheapest = green_teas
        .clone()
        .lt("price", 20)
        .order_by("price")
        .limit(1);
    let first = cheapest.page(None).await?;
    assert_eq!(names(&first), ["product:2"]);
    assert_eq!(names(&cheapest.page(first.cursor).await?), ["product:1"]);

    client.merge_patch("product:1", r#"{"price": 5.1}"#).await?;
    assert_eq!(names(&cheapest.page(None).await?), ["product:1"]);

    let mut wanted = Aggregate::default();
    wanted.sum = Some("price".into());
    let totals = green_teas.aggregate(wanted).await?.remove(0);
    assert_eq!((totals.count, totals.sum), (2, Some(12.3.into())));
    Ok(())
}

/// Each request renews the login. A renewal never brings back one that has ended.
#[tokio::test]
async fn a_login_store_with_sliding_expiry() -> Outcome {
    let (client, _node) = start().await;
    let idle = Duration::from_secs(1800);
    let mut settings = NamespaceSettings::default();
    settings.ttl = Some(Ttl::For(idle));
    client.put_namespace("logins", settings).await?;
    let logins = client.namespace("logins");

    logins.put("4f2a", r#"{"user":17}"#, None).await?;
    let first = logins.get("4f2a").await?.entries[0].expires.unwrap();
    logins.touch("4f2a", idle).await?;
    assert!(logins.get("4f2a").await?.entries[0].expires.unwrap() > first);

    logins.delete("4f2a", None).await?;
    assert_eq!(
        logins.touch("4f2a", idle).await.unwrap_err().code,
        Code::KeyNotFound
    );

    logins
        .with_ttl(Duration::from_millis(20))
        .put("brief", "{}", None)
        .await?;
    tokio::time::sleep(Duration::from_millis(30)).await;
    assert!(logins.get("brief").await?.entries.is_empty());
    Ok(())
}

/// A wide row whose fields are times, which sort as text.
#[tokio::test]
async fn a_visit_log_read_by_time_range() -> Outcome {
    let (client, _node) = start().await;
    let log = client.map("visits:17");
    log.change((1..=28).map(|day| (format!("2030-02-{day:02}T09:00:00Z"), Some("/home".into()))))
        .await?;
    client.counter("visits:total").add(28).await?;

    let mut week = Selection::range("2030-02-10", "2030-02-17");
    week.reverse = true;
    week.limit = Some(5);
    let newest = log.list(&week).await?;
    assert_eq!(names(&newest)[0], "2030-02-16T09:00:00Z");
    week.cursor = newest.cursor;
    let rest = log.list(&week).await?;
    assert_eq!(
        (names(&rest), &rest.cursor),
        (vec!["2030-02-11T09:00:00Z", "2030-02-10T09:00:00Z"], &None)
    );
    assert_eq!(client.counter("visits:total").get().await?, Some(28));
    Ok(())
}

/// The stock is an integer that never goes below zero, and the number that is left names the item sold.
#[tokio::test]
async fn a_flash_sale() -> Outcome {
    let (client, _node) = start().await;
    client.put_if("stock:42", "100", Condition::Absent).await?;
    let tries = join_all((0..250).map(|_| client.add("stock:42", -1, Some(0)))).await;

    let mut sold: Vec<i64> = tries.iter().flatten().copied().collect();
    sold.sort_unstable();
    assert_eq!(sold, Vec::from_iter(0..100));
    assert!(
        tries
            .into_iter()
            .filter_map(Result::err)
            .all(|error| error.code == Code::ConditionFailed)
    );
    assert_eq!(
        client.get_linearizable("stock:42").await?.entries[0]
            .value
            .bytes,
        "0"
    );
    Ok(())
}

#[tokio::test]
async fn a_lock_with_a_fencing_token() -> Outcome {
    let (client, _node) = start().await;
    let minute = Duration::from_secs(60);
    let mut first = client.try_lock("report", minute).await?.unwrap();
    assert!(client.try_lock("report", minute).await?.is_none());
    let token = first.token();
    first.renew().await?;
    assert_eq!(
        (first.hold(async { "done" }).await?, first.token()),
        ("done", token)
    );
    first.release().await?;

    let mut paused = client
        .try_lock("report", Duration::from_millis(20))
        .await?
        .unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;
    let next = loop {
        if let Some(lock) = client.try_lock("report", minute).await? {
            break lock;
        }
    };
    assert!(token < paused.token() && paused.token() < next.token());
    assert_eq!(
        paused.renew().await.unwrap_err().code,
        Code::ConditionFailed
    );
    paused.release().await?;
    assert!(client.try_lock("report", minute).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn profiles_with_history_and_a_block_list() -> Outcome {
    let (client, _node) = start().await;
    let mut settings = NamespaceSettings::default();
    settings.history = Some(History::Last(2));
    client.put_namespace("profiles", settings).await?;
    let profiles = client.namespace("profiles");

    let mut batch = Batch::new();
    batch
        .put("17:city", "Oslo", None)
        .put("17:city", "Lima", None)
        .put("17:city", "Accra", None)
        .get("17:city");
    let Answer::Read(read) = profiles.batch(&batch).await?.pop().unwrap()? else {
        panic!("a get is answered by a read")
    };
    assert_eq!(read.entries[0].value.bytes, "Accra");
    let history = profiles
        .history("17:city", &Selection::default())
        .await?
        .items;
    assert_eq!(history.len(), 2);
    assert_eq!(
        profiles
            .get_at("17:city", history[1].entries[0].time.unwrap())
            .await?
            .entries[0]
            .value
            .bytes,
        "Lima"
    );
    assert_eq!(
        profiles.get_range("17:city", 1..3).await?.entries[0]
            .value
            .bytes,
        "cc"
    );

    let blocked = profiles.set("17:blocked");
    blocked.add(["9", "23"]).await?;
    blocked.remove(["9"]).await?;
    assert_eq!(
        (blocked.contains("9").await?, blocked.contains("23").await?),
        (false, true)
    );
    client.drop_namespace("profiles").await?;
    assert_eq!(
        blocked.contains("23").await.unwrap_err().code,
        Code::UnknownNamespace
    );
    Ok(())
}

/// Twelve buyers each try twice, and there are cups for five.
#[tokio::test]
async fn a_checkout_that_takes_all_or_nothing() -> Outcome {
    let (client, _node) = start().await;
    let mut settings = NamespaceSettings::default();
    settings.transactions = Some(true);
    client.put_namespace("shop", settings).await?;
    let shop = client.namespace("shop");
    shop.put("stock:tea", "8", None).await?;
    shop.put("stock:cup", "5", None).await?;

    let checkout = |attempt: usize| {
        shop.transaction(move |tx| async move {
            let order = format!("order:{}", attempt / 2);
            if !tx.get(&order).await?.entries.is_empty() {
                return Ok(false);
            }
            tx.add("stock:tea", -1, Some(0)).await?;
            tx.add("stock:cup", -1, Some(0)).await?;
            tx.put(&order, "placed", None).await?;
            Ok::<_, ringkv::Error>(true)
        })
    };
    let mut placed = 0;
    for outcome in join_all((0..24).map(checkout)).await {
        match outcome {
            Ok(is_placed) => placed += usize::from(is_placed),
            Err(error) => assert_eq!(error.code, Code::ConditionFailed),
        }
    }

    assert_eq!(placed, 5);
    assert_eq!(
        shop.scan(&Selection::prefix("order:")).await?.items.len(),
        5
    );
    assert_eq!(shop.get("stock:tea").await?.entries[0].value.bytes, "3");
    Ok(())
}
