//! `serve`: one node, until it is stopped or leaves its cluster.

use std::env::{self, VarError};
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::failure::Failure;
use super::output::emit_json;
use super::signals::StopSignals;
use crate::node::{DEFAULT_ADDRESS, LogFormat, LogLevel, RawSettings};
use crate::{Node, Settings};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A TOML file of settings. Flags and variables win over it
    #[arg(long, env = "RINGKV_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    raw: RawSettings,

    /// Stop when the standard input ends, as the children of `ringkv dev` do
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

/// The one line that a node prints to stdout, for whoever started it with port 0.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Listening {
    pub http: SocketAddr,
    pub quic: SocketAddr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resp: Option<SocketAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memcached: Option<SocketAddr>,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let settings = settings(args.raw, args.config)?;
    start_logging(
        settings.raw.log_level.unwrap_or_default(),
        settings.raw.log_format.unwrap_or_default(),
    );
    raise_file_limit();
    let runtime = runtime(settings.raw.threads)?;
    let result = runtime.block_on(async {
        let signals = StopSignals::new()?;
        if args.stop_with_stdin {
            signals.watch_input();
        }
        serve(settings, signals).await
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn serve(settings: Settings, mut signals: StopSignals) -> Result<(), Failure> {
    let mut hangups = signal(SignalKind::hangup())?;
    let node = Node::start(settings).await?;
    let http = node.http_addr().expect("`settings` turned HTTP on");
    let quic = node.quic_addr();
    tracing::info!("listening for HTTP on {http} and for QUIC on {quic}");
    let _ = emit_json(&Listening {
        http,
        quic,
        resp: node.resp_addr(),
        memcached: node.memcached_addr(),
    });
    let ended = loop {
        tokio::select! {
            biased;
            ended = node.ended() => break ended,
            () = signals.received() => break Ok(()),
            _ = hangups.recv() => node.reload_certificate(),
        }
    };
    tracing::info!("stopping");
    node.stop().await;
    Ok(ended?)
}

/// Merges the settings from flags and variables over those from the file.
fn settings(given: RawSettings, config: Option<PathBuf>) -> Result<Settings, Failure> {
    let secret = match env::var("RINGKV_SECRET") {
        Err(VarError::NotUnicode(_)) => {
            return Err(Failure::Usage("RINGKV_SECRET is not UTF-8".into()));
        }
        secret => secret.ok().filter(|_| given.secret_file.is_none()),
    };
    let from_file = match config {
        Some(path) => Settings::from_file(path)?,
        None => Settings::default(),
    };
    let mut raw = given.or(from_file.raw);
    raw.http.get_or_insert_with(|| DEFAULT_ADDRESS.into());
    Ok(Settings { raw, secret })
}

fn start_logging(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let filter = Targets::new()
        .with_default(level.min(Level::WARN))
        .with_target("ringkv", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
}

/// Each connection is an open file, and the usual soft limit is only 1,024.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS has no hard limit, yet refuses a soft limit of none.
    let current = limit.maximum.or(limit.current.max(Some(24_576)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// By default the runtime gets half of the cores. The rest are left to the storage engine and the
/// kernel's network stack.
fn runtime(threads: Option<NonZeroU8>) -> io::Result<Runtime> {
    let half = || std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2);
    match threads.map_or_else(half, |threads| threads.get().into()) {
        0 | 1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build(),
    }
}
