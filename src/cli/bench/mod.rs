//! `ringkv bench`: a load generator.
//!
//! By default each worker sends its next request when the last is answered. That finds the peak
//! rate, but flatters latency: while the cluster stalls, few requests are sent to notice it. With
//! `--rate`, every request has its time on a schedule and is timed from then, so a stall counts
//! against all the requests that had to wait for it.
//!
//! | File | Job |
//! |---|---|
//! | `args` | The flags |
//! | `workload` | Which operation comes next |
//! | `driver` | When it is sent, and from when it is timed |
//! | `session`, `target`, `http` | The connections that it is sent over |
//! | `report` | Counts, rates and latencies |

mod args;
mod driver;
mod http;
mod report;
mod session;
mod target;
#[cfg(test)]
mod tests;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

pub(super) use self::args::Args;
use self::driver::{Pace, Progress, Run};
use self::report::Report;
use self::target::Target;
use self::workload::{Mix, Workload};
use super::failure::Failure;
use super::output::{emit_json, emit_line, say};
use super::signals::StopSignals;

/// The most requests in flight while the keys are first written.
const MAX_LOAD_CONCURRENCY: u32 = 64;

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
        let concurrency = args.concurrency.min(MAX_LOAD_CONCURRENCY);
        let load = phase(&args, &target, Mix::Load, None, concurrency).await?;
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
        emit_json(&report)?;
    } else {
        emit_line(&report)?;
    }
    report.verdict().map_err(Failure::Other)
}

/// Runs one mix to its end, with a progress bar: the initial load, or the measurement.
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
    let mut workload = Workload::new(mix, args.distribution, args.keys, args.value_size);
    workload.writes_documents = args.documents;
    let (pace, bar) = if mix == Mix::Load {
        say(format_args!(
            "Writing {} keys under {:?}",
            args.keys, args.prefix
        ));
        let pace = Pace {
            rate,
            requests: Some(args.keys),
            duration: None,
        };
        (pace, ProgressBar::new(args.keys))
    } else {
        say(format_args!(
            "Measuring for {}",
            humantime::format_duration(args.duration)
        ));
        let pace = Pace {
            rate,
            requests: None,
            duration: Some(args.duration),
        };
        (pace, ProgressBar::new(args.duration.as_millis() as u64))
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
                let Progress { elapsed, requests, failed } = run.progress();
                bar.set_position(if mix == Mix::Load { requests } else { elapsed.as_millis() as u64 });
                bar.set_message(format!("{:.0}/s, {failed} failed", requests as f64 / elapsed.as_secs_f64()));
            }
        }
    }
}
