//! What `stats` counts: the commands of this listener since the node started.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;

use super::item::NAMESPACE;
use super::syntax::{VERSION, line};
use crate::api::Access;
use crate::env::Env;

#[derive(Clone, Copy)]
pub enum Counter {
    Opened,
    Closed,
    Hits,
    Misses,
    Sets,
    Touches,
    Flushes,
}

pub struct Stats {
    started: Instant,
    counts: [AtomicU64; Counter::Flushes as usize + 1],
}

impl Stats {
    pub fn new(started: Instant) -> Self {
        Self {
            started,
            counts: Default::default(),
        }
    }

    pub fn count(&self, counter: Counter) {
        self.counts[counter as usize].fetch_add(1, Relaxed);
    }

    pub fn count_get(&self, is_hit: bool) {
        self.count(if is_hit {
            Counter::Hits
        } else {
            Counter::Misses
        });
    }

    fn of(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Relaxed)
    }
}

/// Of the groups, such as `slabs`, ringkv has only `settings`.
pub fn reply(stats: &Stats, env: &Env, access: &Access, group: Option<&[u8]>) -> Vec<u8> {
    let max_bytes = access
        .config()
        .ok()
        .and_then(|it| it.namespaces.get(NAMESPACE)?.max_bytes);
    let mut text = String::new();
    let figures = match group {
        None => {
            _ = write!(
                text,
                "STAT version {}\r\n",
                VERSION.trim_start_matches("VERSION ")
            );
            vec![
                ("pid", std::process::id().into()),
                ("uptime", (env.now() - stats.started).as_secs()),
                ("time", env.wall().0 / 1_000_000),
                ("pointer_size", usize::BITS.into()),
                (
                    "curr_connections",
                    stats
                        .of(Counter::Opened)
                        .saturating_sub(stats.of(Counter::Closed)),
                ),
                ("total_connections", stats.of(Counter::Opened)),
                (
                    "cmd_get",
                    stats.of(Counter::Hits) + stats.of(Counter::Misses),
                ),
                ("cmd_set", stats.of(Counter::Sets)),
                ("cmd_touch", stats.of(Counter::Touches)),
                ("cmd_flush", stats.of(Counter::Flushes)),
                ("get_hits", stats.of(Counter::Hits)),
                ("get_misses", stats.of(Counter::Misses)),
                ("limit_maxbytes", max_bytes.unwrap_or(0)),
            ]
        }
        Some(b"settings") => vec![
            ("maxbytes", max_bytes.unwrap_or(0)),
            ("item_size_max", crate::protocol::MAX_VALUE as u64),
        ],
        Some(b"items" | b"slabs" | b"sizes" | b"conns") => Vec::new(),
        Some(_) => return line("ERROR"),
    };
    for (name, figure) in figures {
        _ = write!(text, "STAT {name} {figure}\r\n");
    }
    line(&(text + "END"))
}
