//! `index create`, `index list` and `index drop`.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::failure::Failure;
use super::output::{emit_json, emit_line, or_dash, percent, say, table};
use super::remote::RemoteArgs;
use crate::api::http::wire::{JsonIndex, JsonIndexes};
use crate::{Client, IndexDefinition, IndexType};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A build that has not advanced for so long waits for nodes that are down.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Index a part of each JSON value or map, and wait until that is built
    Create {
        name: String,

        /// Such as '$.price' or '$.items[*].sku'. In a map, the first name is a field's [default: $.NAME]
        #[arg(long)]
        path: Option<String>,

        /// What is expected there
        #[arg(long = "type", value_name = "TYPE")]
        holds: IndexType,

        /// Only keys that begin with this
        #[arg(long)]
        prefix: Option<String>,

        /// Do not wait for the build
        #[arg(long)]
        no_wait: bool,
    },
    /// Show the indexes, and how far they are built
    List,
    /// Drop an index. The documents stay
    Drop { name: String },
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let client = args
        .remote
        .remote()?
        .into_client()
        .namespace(args.remote.namespace());
    let only = match args.action {
        Action::Create {
            name,
            path,
            holds,
            prefix,
            no_wait,
        } => {
            let path = path.unwrap_or_else(|| format!("$.{name}"));
            let definition =
                IndexDefinition::new(path, holds).with_prefix(prefix.unwrap_or_default());
            client.create_index(&name, definition).await?;
            if !no_wait {
                show_progress(&client, &name).await?;
            }
            Some(name)
        }
        Action::List => None,
        Action::Drop { name } => {
            client.drop_index(&name).await?;
            say(format_args!("Dropped the index {name}."));
            return Ok(());
        }
    };

    let statuses = client.index_statuses(only.as_deref(), true).await?;
    let items = Vec::from_iter(statuses.into_iter().map(JsonIndex::of));
    match (args.remote.json, only) {
        (true, Some(_)) => emit_json(&items.first())?,
        (true, None) => emit_json(&JsonIndexes { items })?,
        (false, _) => emit_line(table(
            ["NAME", "PATH", "TYPE", "PREFIX", "STATE", "UNINDEXED"],
            items.into_iter().map(row),
        ))?,
    }
    Ok(())
}

async fn show_progress(client: &Client, name: &str) -> Result<(), Failure> {
    let bar = ProgressBar::new(1000).with_finish(indicatif::ProgressFinish::AndClear);
    bar.set_style(
        ProgressStyle::with_template("Building {wide_bar} {percent}%").expect("it is well-formed"),
    );
    let mut stalled_for = Duration::ZERO;
    while let Some((_, status)) = client.index_statuses(Some(name), false).await?.pop_first()
        && !status.ready
    {
        let position = (status.progress * 1000.0) as u64;
        stalled_for = if position == bar.position() {
            stalled_for + POLL_INTERVAL
        } else {
            Duration::ZERO
        };
        if stalled_for > PATIENCE {
            let cause = "the index is created, and its build has not advanced for two minutes; see `ringkv status` and `ringkv index list`";
            return Err(Failure::Other(cause.into()));
        }
        bar.set_position(position);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn row(index: JsonIndex) -> [String; 6] {
    let state = if index.ready {
        "ready".into()
    } else {
        format!("{} built", percent(index.progress))
    };
    let or_more = if index.more_unindexed.is_some() {
        "+"
    } else {
        ""
    };
    [
        index.name,
        index.path,
        index.holds.name().into(),
        or_dash(index.prefix),
        state,
        or_dash(index.unindexed) + or_more,
    ]
}
