//! The features that meet in one namespace: documents with an index, a history, expiry and a feed, beside a large
//! value. A cache stands next to it. Their clients have a token that is limited to a prefix.
//!
//! Each key has one writer, which numbers its writes. So a read must show the last that was acknowledged, a later one, or one in doubt.
//!
//! `writers` has the requests of a cycle, `follower` reads the feed, and `audit` judges what they leave.

mod audit;
mod follower;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use ringkv::{Client, IndexDefinition, IndexType};
use ringkv_sim::judge::Rng;
use serde_json::json;
use tokio::runtime::Handle;

use self::follower::Follower;
use crate::cluster::{Cluster, Layout, REGIONS};
use crate::common::eventually;
use crate::faults::STABLE_NODE;
use crate::protocols::http;

const NAMESPACE: &str = "shop";
const CACHE: &str = "pages";
/// What the token is limited to.
const PREFIX: &str = "tenant:";
/// A document that matches every query, and that the token must never be shown.
const HIDDEN: &str = "another:tenant";

type Job = fn(&Shop, &Rng);

pub struct Shop {
    runtime: Handle,
    client: Client,
    follower: Mutex<Follower>,
    /// The number of the last write that was sent.
    sent: Mutex<u64>,
    /// That of each key's last acknowledged write, and whether it deleted the key or gave it an expiry.
    acknowledged: Mutex<BTreeMap<String, (u64, bool)>>,
    /// The writes whose outcome is unknown. A frozen node can carry one out after later ones.
    writes_in_doubt: Mutex<BTreeSet<u64>>,
    /// The keys with such a write that deletes or expires.
    removals_in_doubt: Mutex<BTreeSet<String>>,
    backup: PathBuf,
    /// How many answers of each kind were checked since the last audit.
    checked: Mutex<BTreeMap<&'static str, usize>>,
}

impl Shop {
    /// From then on, every client of the cluster needs a token.
    pub fn open(cluster: &Cluster, admin: &Client, runtime: &Handle) -> Self {
        let mut settings = json!({"max_value": "32MiB", "history": 2, "changes": "1h"});
        if cluster.layout == Layout::TwoRegions {
            settings["regions"] = json!(BTreeMap::from(REGIONS.map(|name| (name, 3))));
        }
        let send = |method, path: &str, body| {
            eventually(path, || http::send_json(STABLE_NODE, method, path, &body))
        };
        send("PUT", &format!("/v1/namespaces/{NAMESPACE}"), settings);
        let in_memory = json!({"storage": "memory"});
        send("PUT", &format!("/v1/namespaces/{CACHE}"), in_memory);
        let limited = json!({"name": "tenant", "access": "write", "prefix": PREFIX});
        let token = send("POST", "/v1/tokens", limited)["token"].clone();

        let admin = admin.namespace(NAMESPACE);
        eventually("the index is built", || {
            runtime.block_on(async {
                let number = IndexDefinition::new("$.number", IndexType::Number);
                admin.put(HIDDEN, r#"{"number": 1}"#, None).await?;
                admin.create_index("number", number).await?;
                admin.wait_for_index("number").await
            })
        });
        let client = cluster.connect(token.as_str().unwrap(), runtime);
        Self {
            runtime: runtime.clone(),
            client: client.namespace(NAMESPACE),
            follower: Mutex::default(),
            sent: Mutex::default(),
            acknowledged: Mutex::default(),
            writes_in_doubt: Mutex::default(),
            removals_in_doubt: Mutex::default(),
            backup: std::env::temp_dir().join("shop.backup"),
            checked: Mutex::default(),
        }
    }

    /// Keeps its clients at work until `is_over`.
    pub fn work(&self, seed: u64, cycle: &str, is_over: &AtomicBool) {
        let jobs: [(Job, usize); 5] = [
            (Self::use_document, 100),
            (Self::use_cache, 100),
            (Self::use_film, 10_000),
            (Self::follow, 500),
            (Self::back_up, 20_000),
        ];
        std::thread::scope(|scope| {
            for (number, (job, longest_pause)) in jobs.into_iter().enumerate() {
                let rng = Rng::new(seed, &format!("{cycle}shop{number}"));
                scope.spawn(move || {
                    while !is_over.load(Relaxed) {
                        job(self, &rng);
                        let steps = (0..rng.between(0..=longest_pause / 10))
                            .take_while(|_| !is_over.load(Relaxed));
                        steps.for_each(|_| std::thread::sleep(Duration::from_millis(10)));
                    }
                });
            }
        });
    }

    fn count(&self, kind: &'static str) {
        *self.checked.lock().entry(kind).or_default() += 1;
    }
}
