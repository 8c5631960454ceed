//! The command line. The exit status is 0 if all passed, 1 if a run failed, and 2 for a mistake.

mod input;
mod planted;

use std::io::Write;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use ringkv::internal::Bug;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::EnvFilter;

use input::{drawn, load};
use planted::Catch;

use crate::generate::{Mode, draw_in};
use crate::sweep::{Totals, sweep};
use crate::world::{VirtualTime, sample_messages};
use crate::{Run, Script, quorums, report, shrink};

/// A sweep prints this many failures in full, and the others in one line each.
const FULL_FAILURES: usize = 3;

/// Runs whole ringkv nodes on a virtual network, disks and clocks, and checks every promise.
#[derive(Parser)]
#[command(
    name = "ringkv-sim",
    version,
    arg_required_else_help = true,
    args_conflicts_with_subcommands = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
    /// Start with this many nodes, in place of the number that the seed draws
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=200))]
    nodes: Option<u8>,
    /// Lose any of the nodes for good, at any moment, and make a cluster of the rest
    #[arg(long)]
    disaster: bool,
    /// Print the seed's scenario, and do not play it
    #[arg(long, requires = "seed", conflicts_with = "seeds")]
    print: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Play scenario files
    Run {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Print availability, stale reads and latency for each R and W under the same faults
    Quorums {
        #[arg(long, value_name = "A..B", value_parser = parse_seeds, default_value = "0..20")]
        seeds: Range<u64>,
    },
    /// Print a sample of each shape of message that the seeds send, as tests/formats keeps them
    Samples {
        #[arg(long, value_name = "A..B", value_parser = parse_seeds, default_value = "0..60")]
        seeds: Range<u64>,
    },
    /// Show that each planted bug is caught. It needs the build that `make planted` makes
    Planted {
        #[arg(long, value_name = "A..B", value_parser = parse_seeds, default_value = "0..200")]
        seeds: Range<u64>,
        /// A bug that one of these is named after is sought with it, in place of drawn scripts
        scenarios: Vec<PathBuf>,
    },
}

#[derive(Args)]
struct Options {
    /// Play one seed
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Play the seeds from A up to but not including B, on all cores
    #[arg(long, value_name = "A..B", value_parser = parse_seeds)]
    seeds: Option<Range<u64>>,
    /// Cut a failing run down to the fewest steps, and print it as a scenario
    #[arg(long, conflicts_with = "seeds")]
    shrink: bool,
    /// Write a page with the run's faults, ring changes, success rate and latency
    #[arg(long, value_name = "FILE.html", conflicts_with = "seeds")]
    report: Option<PathBuf>,
    /// Print the nodes' logs: `info`, `debug` for requests too, `trace` for every message
    #[arg(long, value_name = "FILTER", conflicts_with = "seeds")]
    log: Option<String>,
    /// Turn on one planted bug
    #[arg(long, value_name = "BUG", value_parser = planted::parse_bug, hide = !cfg!(planted_bugs))]
    plant: Option<Bug>,
}

/// Whether all runs passed, or the message for the user's mistake.
type Passed = Result<bool, String>;

/// Runs the `ringkv-sim` command.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let passed = match &cli.command {
        None => play_seeds(&cli),
        Some(Command::Run { files, options }) => play_files(files, options),
        Some(Command::Quorums { seeds }) => {
            let bar = progress(seeds);
            let table = quorums::table(seeds.clone(), || bar.inc(1));
            bar.finish_and_clear();
            say(table.as_ref().unwrap_or_else(|failure| failure).trim_end());
            Ok(table.is_ok())
        }
        Some(Command::Samples { seeds }) => {
            let play = |seed| _ = Run::of(&drawn(Mode::Ordinary, seed, None), None);
            say(sample_messages(|| seeds.clone().for_each(play)).trim_end());
            Ok(true)
        }
        Some(Command::Planted { seeds, scenarios }) => catch_planted(seeds, scenarios),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(mistake) => {
            eprintln!("error: {mistake}");
            ExitCode::from(2)
        }
    }
}

fn play_seeds(cli: &Cli) -> Passed {
    let Cli {
        options,
        nodes,
        disaster,
        print,
        ..
    } = cli;
    let mut command = nodes.map_or("ringkv-sim".into(), |nodes| {
        format!("ringkv-sim --nodes {nodes}")
    });
    let mut mode = Mode::Ordinary;
    if *disaster {
        mode = Mode::Disaster;
        command += " --disaster";
    }
    let nodes = nodes.map(usize::from);
    match (options.seed, &options.seeds) {
        (Some(seed), _) if *print => say(draw_in(mode, seed, nodes).trim_end()),
        (Some(seed), _) => {
            return play_one(
                &drawn(mode, seed, nodes),
                &format!("seed {seed}"),
                &command,
                options,
            );
        }
        (None, Some(seeds)) => {
            let totals = play_many(
                seeds,
                |seed| drawn(mode, seed, nodes),
                &command,
                options.plant,
            );
            let weaknesses = match mode {
                Mode::Ordinary => totals.weaknesses(),
                Mode::Disaster => totals.weaknesses_of_disasters(),
            };
            for weakness in &weaknesses {
                say(&format!("FAILED: {weakness}"));
            }
            return Ok(totals.failed.is_empty() && weaknesses.is_empty());
        }
        (None, None) => return Err("give --seed N or --seeds A..B".into()),
    }
    Ok(true)
}

fn play_files(files: &[PathBuf], options: &Options) -> Passed {
    if files.len() > 1 && options.report.is_some() {
        return Err("--report takes one scenario at a time".into());
    }
    // Load them all first, so that a mistake in the last is not reported after a long wait.
    let scripts = files
        .iter()
        .map(|file| load(file).map_err(|reason| format!("{}: {reason}", file.display())))
        .collect::<Result<Vec<_>, _>>()?;

    let mut passed = true;
    for (script, file) in scripts.iter().zip(files) {
        let title = file.display().to_string();
        let command = format!("ringkv-sim run {title}");
        if let Some(seeds) = &options.seeds {
            say(&title);
            let totals = play_many(
                seeds,
                |seed| script.with_seed(seed),
                &command,
                options.plant,
            );
            passed &= totals.failed.is_empty();
        } else {
            let script = script.with_seed(options.seed.unwrap_or(script.shape.seed));
            passed &= play_one(&script, &title, &command, options)?;
        }
    }
    Ok(passed)
}

/// Plays one script and prints its summary. `command` is how to replay it, apart from the seed.
fn play_one(script: &Script, title: &str, command: &str, options: &Options) -> Passed {
    let logger = options.log.as_deref().map(start_logging).transpose()?;
    let run = Run::of(script, options.plant);
    drop(logger);

    say(&format!("{title}\n{}", run.summary()));
    say(&run.failure().map_or("passed".into(), |failure| {
        failure + &replay(command, script, options.plant)
    }));
    if let Some(path) = &options.report {
        std::fs::write(path, report::page(&run, title))
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }
    if let Some(violation) = run.violation.as_ref().filter(|_| options.shrink) {
        say("\n# The fewest steps that still fail. Save them to a file for `ringkv-sim run`.");
        say(shrink::shrink(script, violation, options.plant).trim_end());
    }
    Ok(run.violation.is_none())
}

/// Plays each seed's script on all cores, and prints the failures and the totals.
fn play_many(
    seeds: &Range<u64>,
    script: impl Fn(u64) -> Script + Sync,
    command: &str,
    bug: Option<Bug>,
) -> Totals {
    let totals = Mutex::new(Totals::default());
    let bar = progress(seeds);
    sweep(seeds.clone(), |seed| {
        let script = script(seed);
        let run = Run::of(&script, bug);
        let mut totals = totals.lock();
        totals.add(seed, &run);
        if let Some(failure) = run.failure() {
            let in_full = totals.failed.len() <= FULL_FAILURES;
            let text = if in_full {
                failure + &replay(command, &script, bug) + "\n"
            } else {
                failure.lines().take(1).collect()
            };
            bar.suspend(|| say(&format!("seed {seed} {text}")));
            bar.set_message(format!("{} failed", totals.failed.len()));
        }
        bar.inc(1);
        // A log file gets no bar.
        if bar.is_hidden() && totals.runs % 500 == 0 {
            eprintln!(
                "{} of {} seeds played",
                totals.runs,
                seeds.end - seeds.start
            );
        }
        ControlFlow::Continue(())
    });
    bar.finish_and_clear();
    let totals = totals.into_inner();
    say(&totals.to_string());
    totals
}

/// Seeks each planted bug: with the scenario of its name if there is one, or with drawn scripts.
fn catch_planted(seeds: &Range<u64>, scenarios: &[PathBuf]) -> Passed {
    planted::ensure_built_in()?;
    let mut all_caught = true;
    for &bug in Bug::ALL {
        let file = scenarios
            .iter()
            .find(|file| planted::is_named_after(file, bug));
        let scenario = file.map(|file| load(file)).transpose()?;
        let catch = planted::catch(bug, seeds.clone(), |seed| match &scenario {
            Some(script) => script.with_seed(seed),
            None => drawn(Mode::Ordinary, seed, None),
        });

        all_caught &= catch.is_some();
        let source = if scenario.is_some() {
            "its scenario with seed"
        } else {
            "seed"
        };
        let verdict = match catch {
            Some(Catch { seed, promise }) => format!("caught by {source} {seed}: {promise}"),
            None => "NOT CAUGHT".into(),
        };
        let name = format!("{bug:?}");
        say(&format!("{name:<22}{verdict}"));
    }
    Ok(all_caught)
}

/// The line that tells how to replay a failure.
fn replay(command: &str, script: &Script, bug: Option<Bug>) -> String {
    let plant = bug.map_or(String::new(), |bug| format!(" --plant {bug:?}"));
    format!(
        "\nreplay it with: {command} --seed {}{plant}",
        script.shape.seed
    )
}

fn progress(seeds: &Range<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} seeds, {eta} left {msg}");
    ProgressBar::new(seeds.end - seeds.start)
        .with_style(style.expect("the template is well formed"))
}

/// Prints a line. Unlike `println!`, it does not panic if the reader has gone away, as `head` does.
fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let range = text
        .split_once("..")
        .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .ok_or("write A..B with A below B, such as 0..100".into())
}

/// Prints the nodes' logs, stamped with virtual time, until the guard is dropped.
fn start_logging(filter: &str) -> Result<DefaultGuard, String> {
    let filter = EnvFilter::try_new(filter).map_err(|error| format!("--log: {error}"))?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_timer(VirtualTime)
        .with_ansi(false)
        .with_target(false)
        .finish();
    Ok(tracing::subscriber::set_default(logger))
}
