//! A cluster under load, and what an operator can do to it.

use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use crate::common::{Cluster, Node, SECRET, THIS_RELEASE, ensure, eventually};
use crate::load::Load;

/// The share of a step's requests that may fail. Some do when a node crashes while it serves them.
const MAX_FAILED_PERCENT: usize = 10;

#[derive(Clone, Copy, Debug)]
pub enum Release {
    First,
    Current,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Graceful,
    /// `kill -9`, which leaves the write-ahead log for the next start to replay.
    Crash,
}

pub struct Story {
    /// Comes first, so that the clients stop before the nodes do.
    load: Load,
    cluster: Cluster,
    engine: &'static str,
    began: Instant,
}

impl Release {
    pub fn binary(self) -> PathBuf {
        match self {
            Self::First => std::env::var_os("RELEASE_1")
                .expect("RELEASE_1 is the path of release 1's binary")
                .into(),
            Self::Current => THIS_RELEASE.into(),
        }
    }
}

impl Story {
    /// Three nodes of release 1, with no client yet.
    pub fn start(engine: &'static str) -> Self {
        let began = Instant::now();
        let [first, current] = [Release::First, Release::Current]
            .map(|release| std::fs::read(release.binary()).unwrap());
        assert!(first != current, "RELEASE_1 is the binary under test");

        let mut cluster = Cluster::empty(engine);
        cluster.binary = Release::First.binary();
        cluster.token = Some(SECRET);
        // Fewer partitions make for quicker ring changes.
        cluster.launch("n0", &["--partitions", "64"]);
        cluster.join(&[]);
        cluster.join(&[]);
        cluster.settle();

        let load = Load::default();
        load.aim_at(cluster.clients());
        Self {
            load,
            cluster,
            engine,
            began,
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Does one step, lets the load go on, and checks all that was ever acknowledged.
    pub fn step(&mut self, title: &str, action: impl FnOnce(&mut Self)) {
        let before = self.load.tally();
        action(self);
        self.load.advance();
        self.load.verify();

        let after = self.load.tally();
        let acknowledged = after.acknowledged - before.acknowledged;
        let failed = after.failed - before.failed;
        let seconds = self.began.elapsed().as_secs();
        println!(
            "{:5} {seconds:3} s  {title}: {acknowledged} writes acknowledged, {failed} failed",
            self.engine
        );
        assert!(
            failed * 100 <= (acknowledged + failed) * MAX_FAILED_PERCENT,
            "too many writes failed"
        );
    }

    /// A step in which no request may fail.
    pub fn faultless_step(&mut self, title: &str, action: impl FnOnce(&mut Self)) {
        let before = self.load.tally().failed;
        self.step(title, action);
        assert_eq!(self.load.tally().failed, before, "requests failed");
    }

    pub fn finish(mut self) {
        self.load.finish();
    }

    /// Waits until each client has had every kind of write acknowledged again.
    pub fn advance_load(&self) {
        self.load.advance();
    }

    /// Creates a namespace and its token at one node, and adds a client that writes with them.
    pub fn add_tenant(&mut self, index: usize, name: &str) {
        let token = self.create_namespace_and_token(index, name);
        self.load.add_client(name, &token);
    }

    /// Gives the token once every node takes it for that namespace, and for no other.
    pub fn create_namespace_and_token(&self, index: usize, name: &str) -> String {
        let node = &self.cluster[index];
        let path = format!("/v1/namespaces/{name}");
        let created = node.json("PUT", &path, json!({"history": 2}));
        assert!(matches!(created.status, 200..300), "{created:?}");

        let request = json!({"name": name, "access": "write", "namespaces": [name]});
        let created = node.json("POST", "/v1/tokens", request);
        assert!(matches!(created.status, 200..300), "{created:?}");
        let token = created.json()["token"].as_str().unwrap().to_owned();

        for node in self.cluster.running() {
            let tenant = node.with_token(&token);
            eventually(&format!("{} knows the token", node.name), || {
                let answer = tenant.fetch(&format!("/v1/kv/{name}"));
                ensure(answer.status == 200, answer)
            });
            tenant.get("any").is(403);
        }
        token
    }

    pub fn restart(&mut self, index: usize, stop: Stop, release: Release, flags: &[&str]) {
        self.stop_node(index, stop);
        self.start_node(index, release, flags);
    }

    /// Stops a node once that is safe, and lets it miss some writes. Every quorum then needs both
    /// other replicas, so neither can hide that it misunderstands the other's release.
    pub fn stop_node(&mut self, index: usize, stop: Stop) {
        let name = self.cluster[index].name.clone();
        eventually(&format!("{name} can be stopped"), || {
            let check = self.cluster[index].fetch(&format!("/v1/cluster/check?name={name}"));
            ensure(check.status == 200 && check.json()["safe"] == true, check)
        });

        self.aim_away_from(index);
        match stop {
            Stop::Graceful => self.cluster[index].stop(),
            Stop::Crash => self.cluster[index].kill(),
        }
        self.load.advance();
    }

    pub fn start_node(&mut self, index: usize, release: Release, flags: &[&str]) {
        let node = &mut self.cluster[index];
        node.binary = release.binary();
        node.launch(node.command().args(flags));
        self.settle();
    }

    /// Adds an empty node of the current release.
    pub fn join_through(&mut self, seed: usize) {
        let seed = self.cluster[seed].address.to_string();
        let name = format!("n{}", self.cluster.nodes.len());
        self.cluster.binary = Release::Current.binary();
        self.cluster.launch(&name, &["--join", &seed]);
        self.settle();
    }

    pub fn join_in(&mut self, region: &str) {
        self.cluster.binary = Release::Current.binary();
        self.cluster.join(&["--region", region]);
        self.settle();
    }

    pub fn set_replicas(&self, namespace: &str, flags: &[&str]) {
        let command = [&["namespace", "set", namespace, "--token", SECRET], flags].concat();
        self.cluster[0].cli(&command).exits(0);
        self.settle();
    }

    pub fn leave(&mut self, index: usize) {
        self.aim_away_from(index);
        let name = &self.cluster[index].name;
        self.cluster[0]
            .cli(&["node", "leave", name, "--no-wait", "--token", SECRET])
            .exits(0);
        self.cluster[index].wait().exits(0);
        self.settle();
    }

    /// Uses at the node `to` a context, an ETag and a cursor that the node `from` gave out.
    pub fn carry_contexts_and_cursors(&self, from: usize, to: usize) {
        let from = &self.cluster[from];
        let to = &self.cluster[to];
        let prefix = format!("from-{}:", from.name);

        // The context covers the first value and no later one.
        let key = format!("{prefix}context");
        from.put(&key, "first").is(204);
        let context = from.get(&key).is(200).context();
        to.put_after(&context, &key, "left").is(204);
        to.put_after(&context, &key, "right").is(204);
        assert_eq!(from.get(&key).is(300).siblings(), ["left", "right"]);

        let key = format!("{prefix}etag");
        let written = from.put(&key, "first").is(204);
        let condition = [("if-match", written.header("etag"))];
        to.key("PUT", &key, &condition, b"second").is(204);
        to.key("PUT", &key, &condition, b"third").is(412);

        let scan = format!("/v1/kv/default?prefix={prefix}&limit=1&timeout=60s");
        let first_page = from.fetch(&scan).is(200).json();
        let cursor = first_page["cursor"].as_str().unwrap();
        let second_page = to.fetch(&format!("{scan}&cursor={cursor}")).is(200).json();
        assert_eq!(second_page["items"][0]["key"], key);
    }

    fn settle(&self) {
        self.cluster.settle();
        self.load.aim_at(self.cluster.clients());
    }

    fn aim_away_from(&self, index: usize) {
        let name = &self.cluster[index].name;
        let others = self.cluster.running().filter(|node| node.name != *name);
        self.load.aim_at(others.map(Node::client).collect());
    }
}
