//! `watch`, which prints the keys that change.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::pin::pin;

use futures_util::StreamExt;

use super::failure::Failure;
use super::listing::line;
use super::output::{emit_json, emit_line, is_closed, say};
use super::remote::RemoteArgs;
use super::signals::StopSignals;
use crate::api::http::wire::JsonFeedPage;
use crate::{Feed, FeedPage};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only keys that begin with this
    #[arg(long)]
    prefix: Option<OsString>,

    /// Print each key's value after a tab
    #[arg(long)]
    values: bool,

    /// Go on from where an earlier run has ended [default: now]
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,

    /// Exit once no change is left to print
    #[arg(long)]
    until_caught_up: bool,

    #[command(flatten)]
    remote: RemoteArgs,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let client = args.remote.remote()?.into_client();
    let mut feed = client.namespace(args.remote.namespace()).feed();
    if let Some(prefix) = &args.prefix {
        feed = feed.prefix(prefix.as_bytes());
    }
    if args.values {
        feed = feed.with_values();
    }
    let mut cursor = match &args.cursor {
        Some(cursor) => cursor.trim().to_owned(),
        None => feed.now().await?,
    };

    let mut signals = StopSignals::new()?;
    tokio::select! {
        biased;
        printed = print_changes(&feed, &mut cursor, &args) => printed?,
        () = signals.received() => {}
    }
    if !is_closed() {
        say(format_args!("To go on from here, use --cursor {cursor}"));
    }
    Ok(())
}

async fn print_changes(feed: &Feed, cursor: &mut String, args: &Args) -> Result<(), Failure> {
    // What is wrong from the start is an error, and is not tried again.
    loop {
        let page = feed.read(cursor, std::time::Duration::ZERO).await?;
        let caught_up = page.caught_up;
        *cursor = print_page(page, args)?;
        if caught_up || is_closed() {
            break;
        }
    }
    if args.until_caught_up {
        return Ok(());
    }

    let mut pages = pin!(feed.follow(cursor.clone()));
    while !is_closed()
        && let Some(page) = pages.next().await
    {
        match page {
            Ok(page) => *cursor = print_page(page, args)?,
            Err(error) if error.code.is_failure() => say(format_args!("Trying again: {error}")),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Returns its cursor.
fn print_page(page: FeedPage, args: &Args) -> Result<String, Failure> {
    let page = JsonFeedPage::from(page);
    for change in &page.items {
        if args.remote.json {
            emit_json(change)?;
        } else {
            let what = if change.deleted { "deleted" } else { "changed" };
            emit_line(format_args!("{what}\t{}", line(&change.item)))?;
        }
    }
    Ok(page.cursor)
}
