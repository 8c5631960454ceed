//! `ringkv bench`: a load generator.
//!
//! By default each worker sends its next request when the last is answered. That finds the peak rate,
//! but flatters latency: while the cluster stalls, few requests are sent to notice it. With `--rate`,
//! every request has its time on a schedule and is timed from then, so a stall counts against all the
//! requests that had to wait for it.

mod driver;
mod http;
mod report;
mod target;
#[cfg(test)]
mod tests;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use clap::value_parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

use self::driver::{Pace, Run};
use self::report::Report;
use self::target::{Protocol, Target};
use self::workload::{Distribution, Mix, Workload};
use super::Failure;
use super::output::{emit_json, emit_line, say};
use super::remote::RemoteArgs;
use super::signals::StopSignals;
use crate::Quorum;
use crate::protocol::MAX_VALUE;

const LOADERS: u32 = 64;

#[derive(clap::Args)]
#[command(
    after_help = "It overwrites the keys under --prefix, and leaves them behind. --url may list \
                        several nodes, with commas. Ctrl-C ends the run early, with a report. The exit \
                        status is 3 if any request failed."
)]
pub(super) struct Args {
    /// The mix of reads and writes
    #[arg(long, value_enum, ignore_case = true, default_value = "a")]
    workload: Mix,

    /// How keys are chosen
    #[arg(long, value_enum, ignore_case = true, default_value = "uniform")]
    distribution: Distribution,

    /// How many keys there are
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1 << 40))]
    keys: u64,

    /// A key is this and a number
    #[arg(long, default_value = "bench/")]
    prefix: String,

    #[arg(long, value_name = "SIZE", default_value = "200B", value_parser = value_size)]
    value_size: usize,

    /// Do not write every key first: an earlier run has
    #[arg(long)]
    no_load: bool,

    /// How long to measure. Workload `load` takes as long as it needs
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    duration: Duration,

    /// The most requests in flight. Over HTTP, each has its own connection
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..=100_000))]
    concurrency: u32,

    /// Requests per second, each timed from when it was due [default: as many as are answered]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// Replicas that must answer a read: one, quorum, all or a number
    #[arg(short, long, value_name = "QUORUM")]
    r: Option<Quorum>,

    /// Replicas that must store a write
    #[arg(short, long, value_name = "QUORUM")]
    w: Option<Quorum>,

    #[arg(long, value_enum, ignore_case = true, default_value = "http")]
    protocol: Protocol,

    /// Threads that send requests
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    threads: u16,

    /// The step of the timeline in --json
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    interval: Duration,

    #[command(flatten)]
    remote: RemoteArgs,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut runtime = if args.threads == 1 {
        tokio::runtime::Builder::new_current_thread()
    } else {
        tokio::runtime::Builder::new_multi_thread()
    };
    runtime
        .worker_threads(args.threads.into())
        .enable_all()
        .build()?
        .block_on(bench(args))
}

async fn bench(args: Args) -> Result<(), Failure> {
    let target = Target::find(&args).await?;
    if args.workload.has_reads() && !args.no_load {
        let load = phase(
            &args,
            &target,
            Mix::Load,
            None,
            args.concurrency.min(LOADERS),
        )
        .await?;
        load.verdict()
            .map_err(|cause| Failure::Other(format!("cannot write the keys: {cause}")))?;
        if load.all.requests < args.keys {
            return Err(Failure::Other(
                "stopped before all the keys were written".into(),
            ));
        }
    }
    let report = phase(&args, &target, args.workload, args.rate, args.concurrency).await?;
    if args.remote.json {
        emit_json(&report)
    } else {
        emit_line(&report)
    }?;
    report.verdict().map_err(Failure::Other)
}

async fn phase(
    args: &Args,
    target: &Target,
    mix: Mix,
    rate: Option<u32>,
    concurrency: u32,
) -> Result<Report, Failure> {
    let mut signals = StopSignals::new()?;
    let opening = stream::iter(0..concurrency as usize)
        .map(|i| target.open(i))
        .buffer_unordered(64);
    let sessions: Vec<_> = tokio::select! {
        biased;
        () = signals.received() => return Err(Failure::Other("stopped while connecting".into())),
        sessions = opening.try_collect() => sessions?,
    };
    let workload = Workload::new(mix, args.distribution, args.keys, args.value_size);
    let (pace, bar) = if mix == Mix::Load {
        say(format_args!(
            "Writing {} keys under {:?}",
            args.keys, args.prefix
        ));
        (
            Pace {
                rate,
                requests: Some(args.keys),
                duration: None,
            },
            ProgressBar::new(args.keys),
        )
    } else {
        say(format_args!(
            "Measuring for {}",
            humantime::format_duration(args.duration)
        ));
        let bar = ProgressBar::new(args.duration.as_millis() as u64);
        (
            Pace {
                rate,
                requests: None,
                duration: Some(args.duration),
            },
            bar,
        )
    };
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {msg}");
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));

    let run = Run::new(workload, pace, args.interval);
    let mut finished = std::pin::pin!(Arc::clone(&run).drive(sessions));
    loop {
        tokio::select! {
            biased;
            report = &mut finished => {
                bar.finish_and_clear();
                return Ok(report);
            }
            () = signals.received() => run.stop(),
            () = tokio::time::sleep(Duration::from_millis(250)) => {
                let (elapsed, requests, failed) = run.progress();
                bar.set_position(if mix == Mix::Load { requests } else { elapsed.as_millis() as u64 });
                bar.set_message(format!("{:.0}/s, {failed} failed", requests as f64 / elapsed.as_secs_f64()));
            }
        }
    }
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
    allowed
        .contains(&time)
        .then_some(time)
        .ok_or_else(|| "it must be between 1ms and 7d".into())
}
