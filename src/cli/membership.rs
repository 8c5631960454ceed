//! `node join`, `leave`, `remove`, `abort` and `check`.
//!
//! The cluster carries a change out by itself. The command only starts it and looks on, so it can be
//! interrupted at any moment.

use std::convert::Infallible;
use std::time::Duration;

use bytesize::ByteSize;
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};

use super::Failure;
use super::output::{emit_json, emit_line, percent, printable, say, table};
use super::remote::{PATIENCE, Remote, RemoteArgs, escape};
use crate::protocol::{Check, Plan};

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
        manner: Manner,
    },
    /// Move a live node's data away, after which its process exits
    Leave {
        name: String,
        #[command(flatten)]
        manner: Manner,
    },
    /// Drop a node that is gone for good, and copy its partitions from the other replicas
    Remove {
        name: String,
        /// Go ahead without a majority, even where data may be lost
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        manner: Manner,
    },
    /// Go back to the ring from before the change that is under way
    Abort(Manner),
    /// Exit with 0 if a node can be stopped safely
    Check { name: String },
}

#[derive(clap::Args)]
struct Manner {
    /// Print the shares and the data to move, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Return once the change has begun
    #[arg(long)]
    no_wait: bool,
}

pub(super) async fn run(
    Args {
        action,
        remote: args,
    }: Args,
) -> Result<(), Failure> {
    let remote = args.remote()?;
    let (route, manner) = match action {
        Action::Join { seed, manner } => (format!("join?seed={}&", escape(&seed)), manner),
        Action::Leave { name, manner } => (format!("leave?name={}&", escape(&name)), manner),
        Action::Remove {
            name,
            force,
            manner,
        } => (
            format!("remove?name={}&force={force}&", escape(&name)),
            manner,
        ),
        Action::Abort(manner) => ("abort?".into(), manner),
        Action::Check { name } => return check(&remote, &name, args.json).await,
    };
    let change = async |how: &str, patience| {
        remote
            .ask::<Plan>(
                Method::POST,
                &format!("/v1/cluster/{route}{how}=true"),
                patience,
            )
            .await
    };

    let mut plan = change("dry_run", PATIENCE)
        .await
        .map_err(|error| crate::Error::new(error.code, error.detail))?;
    if !args.json {
        emit_line(describe(&plan))?;
    }
    plan.warnings
        .iter()
        .for_each(|warning| say(format_args!("warning: {warning}")));
    if manner.dry_run {
        say("This was a dry run: nothing has changed.");
    } else if manner.no_wait {
        plan = remote
            .ask(Method::POST, &format!("/v1/cluster/{route}"), PATIENCE)
            .await?;
        say("The change has begun. `ringkv status` shows how it goes.");
    } else {
        plan = tokio::select! {
            biased;
            plan = change("wait", Duration::MAX) => plan?,
            never = show_progress(&remote) => match never {},
        };
        say("Done.");
    }
    if args.json {
        emit_json(&plan)?;
    }
    Ok(())
}

async fn check(remote: &Remote, name: &str, json: bool) -> Result<(), Failure> {
    let check: Check = remote
        .ask(
            Method::GET,
            &format!("/v1/cluster/check?name={}", escape(name)),
            PATIENCE,
        )
        .await?;
    if json {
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

/// Draws a bar on a terminal. Elsewhere it prints a line now and then, if there is news.
async fn show_progress(remote: &Remote) -> Infallible {
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len} partitions, {elapsed}  {wide_msg}");
    let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
    let pause = Duration::from_millis(if bar.is_hidden() { 3000 } else { 300 });
    let mut told = String::new();
    loop {
        tokio::time::sleep(pause).await;
        // If the node is gone, the request that waits will say so.
        let Ok(status) = remote.status().await else {
            continue;
        };
        let transfers = status.nodes.iter().filter_map(|node| node.transfer);
        let (done, total) = transfers.fold((0, 0), |(done, total), next| {
            (done + next.done, total + next.total)
        });
        let waiting = status.waiting.join("; ");
        let news = format!("{done}/{total} partitions. {waiting}");
        if bar.is_hidden() && news != told {
            say(&news);
            told = news;
        }
        bar.set_length(total);
        bar.set_position(done);
        bar.set_message(printable(&waiting));
    }
}
