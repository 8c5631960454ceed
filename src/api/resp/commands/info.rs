//! `INFO`. The keys are those of the cluster, and every other figure is this node's.
//!
//! A field that ringkv cannot fill truly is left out.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::lengths::count_keys;
use super::server::REDIS_VERSION;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Outcome};
use crate::protocol::Permission;
use crate::protocol::database_number;

const SECTIONS: [&str; 8] = [
    "Server",
    "Clients",
    "Memory",
    "Persistence",
    "Stats",
    "Replication",
    "Cluster",
    "Keyspace",
];
/// Client libraries send `INFO` when they connect, so it must not wait long for an ailing cluster.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Text(String);

pub async fn run(session: &Session, mut args: Args) -> Outcome {
    let wanted: Vec<String> = std::iter::from_fn(|| args.option()).collect();
    let means_all = |name: &String| matches!(&name[..], "ALL" | "DEFAULT" | "EVERYTHING");
    let wants_all = wanted.is_empty() || wanted.iter().any(means_all);

    let mut sections = Vec::new();
    for title in SECTIONS {
        if !wants_all && !wanted.contains(&title.to_uppercase()) {
            continue;
        }
        let mut text = Text(format!("# {title}\r\n"));
        match title {
            "Server" => text.server(session),
            "Clients" => text.clients(session),
            "Memory" => text.memory(),
            "Persistence" => text.persistence(session),
            "Stats" => text.stats(session),
            "Replication" => text.fields([("role", "master"), ("connected_slaves", "0")]),
            "Cluster" => text.field("cluster_enabled", 0),
            _ => text.keyspace(session).await,
        }
        sections.push(text.0);
    }
    Ok(sections.join("\r\n").into())
}

impl Text {
    fn server(&mut self, session: &Session) {
        self.fields([
            ("redis_version", REDIS_VERSION),
            ("redis_mode", "standalone"),
            ("ringkv_version", env!("CARGO_PKG_VERSION")),
            ("os", std::env::consts::OS),
        ]);
        self.field("arch_bits", usize::BITS);
        self.field("process_id", std::process::id());
        if let Some(addresses) = session.client().addresses {
            self.field("tcp_port", addresses.local.port());
        }
        let uptime = session.shared().started.elapsed().as_secs();
        self.field("uptime_in_seconds", uptime);
        self.field("uptime_in_days", uptime / 86_400);
    }

    fn clients(&mut self, session: &Session) {
        let shared = session.shared();
        self.field("connected_clients", shared.clients.connected());
        if let Some(limit) = shared.max_clients.get() {
            self.field("maxclients", limit);
        }
        self.field("blocked_clients", shared.clients.blocked());
    }

    fn memory(&mut self) {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        for (name, source) in [
            ("used_memory", "VmRSS:"),
            ("used_memory_rss", "VmRSS:"),
            ("used_memory_peak", "VmHWM:"),
        ] {
            let line = status.lines().find_map(|line| line.strip_prefix(source));
            let kibibytes =
                line.and_then(|it| it.trim_end_matches("kB").trim().parse::<u64>().ok());
            if let Some(kibibytes) = kibibytes {
                self.field(name, kibibytes << 10);
                let mebibytes = kibibytes as f64 / 1024.0;
                self.field(&format!("{name}_human"), format_args!("{mebibytes:.2}M"));
            }
        }
        self.fields([("maxmemory", "0"), ("maxmemory_policy", "noeviction")]);
    }

    fn persistence(&mut self, session: &Session) {
        self.field("loading", u8::from(session.cluster_config().is_err()));
        self.fields([
            ("rdb_bgsave_in_progress", 0),
            ("aof_enabled", 1),
            ("aof_rewrite_in_progress", 0),
        ]);
    }

    fn stats(&mut self, session: &Session) {
        let clients = &session.shared().clients;
        self.field("total_connections_received", clients.ever_connected());
        self.fields([
            ("total_commands_processed", clients.commands.load(Relaxed)),
            ("total_net_input_bytes", clients.bytes_read.load(Relaxed)),
            (
                "total_net_output_bytes",
                clients.bytes_written.load(Relaxed),
            ),
            ("rejected_connections", clients.refused.load(Relaxed)),
        ]);
    }

    /// The numbered databases that the client may read. As in Redis, an empty one has no line.
    async fn keyspace(&mut self, session: &Session) {
        let Ok(config) = session.cluster_config() else {
            return;
        };
        let names = config.namespaces.keys();
        let readable = names.filter(|name| session.is_allowed(Permission::Read, Some(name)));
        let mut databases =
            Vec::from_iter(readable.filter_map(|it| Some((database_number(it)?, it))));
        databases.sort();

        let asked_at = Instant::now();
        let mut uncounted = Vec::new();
        for (number, name) in databases {
            let session = session.in_namespace(name.to_string());
            match timeout_at(asked_at + COUNT_TIMEOUT, count_since(&session, asked_at)).await {
                Ok(Ok(0)) => {}
                Ok(Ok(keys)) => self.field(&format!("db{number}"), format_args!("keys={keys}")),
                _ => uncounted.push(number.to_string()),
            }
        }
        if !uncounted.is_empty() {
            self.field("ringkv_uncounted_databases", uncounted.join(" "));
        }
    }

    fn fields<const N: usize>(&mut self, fields: [(&str, impl Display); N]) {
        for (name, value) in fields {
            self.field(name, value);
        }
    }

    fn field(&mut self, name: &str, value: impl Display) {
        _ = write!(self.0, "{name}:{value}\r\n");
    }
}

/// A count that began no earlier than `asked_at`. Clients that ask together share one, so that a
/// crowd that connects at once does not take the node's places for requests.
async fn count_since(session: &Session, asked_at: Instant) -> Outcome<i64> {
    let mut counts = session.shared().key_counts.lock().await;
    if let Some(&(began, keys)) = counts.get(&session.namespace)
        && began > asked_at
    {
        return Ok(keys);
    }
    let began = Instant::now();
    let keys = count_keys(session).await?;
    counts.insert(session.namespace.clone(), (began, keys));
    Ok(keys)
}
