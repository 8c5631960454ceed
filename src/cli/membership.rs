//! `node join`, `leave`, `remove`, `abort`, `recover` and `check`.
//!
//! The cluster carries a change out by itself. The command only starts it and watches, so it can be
//! interrupted at any moment.

use std::convert::Infallible;
use std::time::Duration;

use bytesize::ByteSize;
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};

use super::failure::Failure;
use super::output::{emit_json, emit_line, percent, printable, say, table};
use super::remote::{RESPONSE_TIMEOUT, Remote, RemoteArgs, escape};
use crate::protocol::{Check, Plan};

const RECOVER: &str = "recover?";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have the empty, single-node cluster at --url join another
    Join {
        /// The QUIC address of a member of the other cluster
        #[arg(value_name = "HOST:PORT")]
        seed: String,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Move a live node's data away, after which its process exits
    Leave {
        name: String,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Drop a node that is gone for good, and copy its partitions from the other replicas
    Remove {
        name: String,
        /// Go ahead without a majority, even where data may be lost
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        flags: ChangeFlags,
    },
    /// Go back to the ring from before the change that is under way
    Abort(ChangeFlags),
    /// Take back quarantined records where no replica holds their partition; deleted keys may return
    Recover(ChangeFlags),
    /// Exit with 0 if a node can be stopped safely
    Check { name: String },
}

#[derive(clap::Args)]
pub(super) struct ChangeFlags {
    /// Print the plan and its warnings, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Return once the change has begun
    #[arg(long)]
    no_wait: bool,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let remote = args.remote.remote()?;
    let json = args.remote.json;
    let (route, flags) = match args.action {
        Action::Join { seed, flags } => (format!("join?seed={}&", escape(&seed)), flags),
        Action::Leave { name, flags } => (format!("leave?name={}&", escape(&name)), flags),
        Action::Remove { name, force, flags } => (
            format!("remove?name={}&force={force}&", escape(&name)),
            flags,
        ),
        Action::Abort(flags) => ("abort?".into(), flags),
        Action::Recover(flags) => (RECOVER.into(), flags),
        Action::Check { name } => return check(&remote, &name, &args.remote).await,
    };
    let plan = change_ring(&remote, &route, &flags, json).await?;
    if json {
        emit_json(&plan)?;
    }
    Ok(())
}

/// Shows a change's plan, makes it, and follows it. `route` ends where another query parameter can follow.
pub(super) async fn change_ring(
    remote: &Remote,
    route: &str,
    flags: &ChangeFlags,
    json: bool,
) -> Result<Plan, Failure> {
    let is_recovery = route == RECOVER;
    let post = async |parameter: &str, timeout| {
        let target = format!("/v1/cluster/{route}{parameter}");
        remote
            .fetch_json::<Plan>(Method::POST, &target, timeout)
            .await
    };

    // Show the plan first. A dry run changes nothing, so its error must not say that it may have.
    let mut plan = post("dry_run=true", RESPONSE_TIMEOUT)
        .await
        .map_err(|error| crate::Error::new(error.code, error.detail))?;
    // A recovery changes no share, and its warnings are its whole plan.
    if !json && !is_recovery {
        emit_line(describe(&plan))?;
    }
    for warning in &plan.warnings {
        say(format_args!("warning: {warning}"));
    }
    if is_recovery && plan.warnings.is_empty() {
        say("There is nothing to recover.");
    } else if flags.dry_run {
        say("This was a dry run: nothing has changed.");
    } else if flags.no_wait {
        plan = post("", RESPONSE_TIMEOUT).await?;
        say("The change has begun. `ringkv status` shows how it goes.");
    } else {
        plan = tokio::select! {
            biased;
            plan = post("wait=true", Duration::MAX) => plan?,
            never = show_progress(remote) => match never {},
        };
        say("Done.");
    }
    Ok(plan)
}

async fn check(remote: &Remote, name: &str, args: &RemoteArgs) -> Result<(), Failure> {
    let target = format!("/v1/cluster/check?name={}", escape(name));
    let check: Check = remote
        .fetch_json(Method::GET, &target, RESPONSE_TIMEOUT)
        .await?;
    if args.json {
        emit_json(&check)?;
    }
    if !check.safe {
        return Err(Failure::Other(format!(
            "{name} cannot be stopped safely: {}",
            check.reasons.join("; ")
        )));
    }
    say(format_args!("{name} can be stopped safely."));
    Ok(())
}

fn describe(plan: &Plan) -> String {
    let rows = plan.shares.iter().map(|share| {
        [
            share.name.clone(),
            percent(share.before),
            percent(share.after),
        ]
    });
    format!(
        "{}\n\nTo move: {} of {} copies of partitions, about {}.",
        table(["NODE", "SHARE NOW", "SHARE AFTER"], rows),
        plan.moved_copies,
        plan.total_copies,
        ByteSize(plan.moved_bytes)
    )
}

/// Draws a bar on a terminal. Elsewhere it prints a line now and then, if anything has changed.
async fn show_progress(remote: &Remote) -> Infallible {
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len} partitions, {elapsed}  {wide_msg}");
    let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
    let pause = Duration::from_millis(if bar.is_hidden() { 3000 } else { 300 });
    let mut last_line = String::new();
    loop {
        tokio::time::sleep(pause).await;
        // If the node is gone, the request that waits will say so.
        let Ok(status) = remote.status().await else {
            continue;
        };
        let transfers = status.nodes.iter().filter_map(|node| node.transfer);
        let done: u64 = transfers.clone().map(|transfer| transfer.done).sum();
        let total: u64 = transfers.map(|transfer| transfer.total).sum();
        let waiting = status.waiting.join("; ");
        let line = format!("{done}/{total} partitions. {waiting}");
        if bar.is_hidden() && line != last_line {
            say(&line);
            last_line = line;
        }
        bar.set_length(total);
        bar.set_position(done);
        bar.set_message(printable(&waiting));
    }
}
