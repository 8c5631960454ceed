//! Nodes that share a secret and a temporary directory.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use super::{Http, Node, SECRET, ensure, eventually};

/// `cluster[0]` is the node `n0`, and so on.
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// The [`Node::binary`] of the nodes that are launched next.
    pub binary: PathBuf,
    /// The [`Node::token`] of the nodes that are launched next.
    pub token: Option<&'static str>,
    engine: &'static str,
    dir: TempDir,
}

impl Cluster {
    /// A settled cluster of this many nodes.
    #[track_caller]
    pub fn start(count: usize, engine: &'static str) -> Self {
        let mut cluster = Self::empty(engine);
        cluster.launch("n0", &[]);
        for _ in 1..count {
            cluster.join(&[]);
        }
        cluster.settle();
        cluster
    }

    pub fn empty(engine: &'static str) -> Self {
        Self {
            nodes: Vec::new(),
            binary: Node::default_binary(),
            token: None,
            engine,
            dir: tempfile::tempdir().unwrap(),
        }
    }

    /// Starts a node on an empty directory, and gives its index.
    #[track_caller]
    pub fn launch(&mut self, name: &str, arguments: &[&str]) -> usize {
        self.launch_at(name, free_address(), arguments)
    }

    #[track_caller]
    pub fn launch_at(&mut self, name: &str, address: SocketAddr, arguments: &[&str]) -> usize {
        let mut node = Node::new(
            name,
            self.dir.path().join(format!("node-{}", self.nodes.len())),
        );
        node.address = address;
        node.binary = self.binary.clone();
        node.token = self.token;
        let mut command = node.command();
        command
            .env("RINGKV_SECRET", SECRET)
            .args(["--name", name, "--engine", self.engine])
            .args(arguments);
        node.launch(&mut command);
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Starts the next node, which asks the first running one to let it in.
    #[track_caller]
    pub fn join(&mut self, arguments: &[&str]) -> usize {
        let seed = self.seed();
        self.launch(
            &format!("n{}", self.nodes.len()),
            &[&["--join", &seed], arguments].concat(),
        )
    }

    pub fn seed(&self) -> String {
        self.running()
            .next()
            .expect("a node is running")
            .address
            .to_string()
    }

    /// Waits until the running nodes are the members, are ready, and see each other alive.
    #[track_caller]
    pub fn settle(&self) {
        let mut names: Vec<_> = self.running().map(|node| node.name.as_str()).collect();
        names.sort_unstable();
        for node in self.running() {
            eventually(
                &format!("{} has settled among {names:?}", node.name),
                || {
                    let status = node.status();
                    let members = status["nodes"].as_array().unwrap();
                    let all_active = members
                        .iter()
                        .map(|member| member["name"].as_str().unwrap())
                        .eq(names.clone())
                        && members
                            .iter()
                            .all(|member| member["alive"] == true && member["state"] == "active");
                    ensure(all_active && status["settled"] == true, status)
                },
            );
            node.await_ready();
        }
    }

    /// Waits until every replica of the key holds the same record, with this many live values. It reads
    /// by `locate`, which repairs nothing.
    #[track_caller]
    pub fn await_agreement(&self, key: &str, versions: u64) {
        let node = self.running().next().expect("a node is running");
        eventually(&format!("the replicas of {key} agree"), || {
            let replicas = node.locate(key);
            let agree = replicas.iter().all(|replica| {
                replica["alive"] == true
                    && replica["versions"] == versions
                    && replica["digest"] == replicas[0]["digest"]
            });
            ensure(agree && !replicas.is_empty(), replicas)
        });
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    pub fn clients(&self) -> Vec<Http> {
        self.running().map(Node::client).collect()
    }

    /// Room for a test's own files.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}

/// An address that stays free while its node is down, and so do the next nine ports.
///
/// The ports lie below those that the kernel hands out. On Linux, where all of 127/8 is loopback, each
/// test process also has an IP address of its own.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(21_000);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    let ip = if cfg!(target_os = "linux") {
        Ipv4Addr::new(127, a + 1, b, c)
    } else {
        Ipv4Addr::LOCALHOST
    };
    (ip, NEXT.fetch_add(10, Ordering::Relaxed)).into()
}
