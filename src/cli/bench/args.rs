//! The flags of `ringkv bench`.

use std::time::Duration;

use bytesize::ByteSize;
use clap::value_parser;

use super::workload::{Distribution, Mix};
use crate::cli::remote::RemoteArgs;
use crate::protocol::{MAX_VALUE, QuorumSetting};

#[derive(clap::Args)]
#[command(
    after_help = "It overwrites the keys under --prefix, and leaves them behind. --url may list \
                        several nodes, with commas. Ctrl-C ends the run early, with a report. The exit \
                        status is 3 if any request failed."
)]
pub(in crate::cli) struct Args {
    /// The mix of reads and writes
    #[arg(long, value_enum, ignore_case = true, default_value = "a")]
    pub(super) workload: Mix,

    /// How keys are chosen
    #[arg(long, value_enum, ignore_case = true, default_value = "uniform")]
    pub(super) distribution: Distribution,

    /// How many keys there are
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub(super) keys: u64,

    /// A key is this and a number
    #[arg(long, default_value = "bench/")]
    pub(super) prefix: String,

    #[arg(long, value_name = "SIZE", default_value = "200B", value_parser = value_size)]
    pub(super) value_size: usize,

    /// Write JSON of about that size, with a random kind, price, stock and title to index
    #[arg(long)]
    pub(super) documents: bool,

    /// Do not write every key first: an earlier run has
    #[arg(long)]
    pub(super) no_load: bool,

    /// How long to measure. Workload `load` takes as long as it needs
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub(super) duration: Duration,

    /// The most requests in flight. Over HTTP, each has its own connection
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) concurrency: u32,

    /// Requests per second, each timed from when it was due [default: as many as are answered]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) rate: Option<u32>,

    /// Replicas that must answer a read: one, quorum, all, a number, local_quorum or each_quorum
    #[arg(short, long, value_name = "QUORUM")]
    pub(super) r: Option<QuorumSetting>,

    /// Replicas that must store a write
    #[arg(short, long, value_name = "QUORUM")]
    pub(super) w: Option<QuorumSetting>,

    #[arg(long, value_enum, ignore_case = true, default_value = "http")]
    pub(super) protocol: Protocol,

    /// Threads that send requests
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    pub(super) threads: u16,

    /// The step of the timeline in --json
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    pub(super) interval: Duration,

    #[command(flatten)]
    pub(super) remote: RemoteArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Protocol {
    /// HTTP/1.1, to the nodes at --url
    Http,
    /// The native client, straight to each key's replicas. It learns their addresses at --url
    Quic,
}

fn value_size(text: &str) -> Result<usize, String> {
    let size = usize::try_from(text.parse::<ByteSize>()?.as_u64()).ok();
    size.filter(|&size| size <= MAX_VALUE)
        .ok_or_else(|| "a value holds at most 16 MiB".into())
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, String> {
    let time = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text));
    let time = time.map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(7 * 24 * 3600);
    if !allowed.contains(&time) {
        return Err("it must be between 1ms and 7d".into());
    }
    Ok(time)
}
