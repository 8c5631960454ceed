//! `batch`: many gets, puts and deletes in one request.

use std::path::PathBuf;

use super::failure::Failure;
use super::output::emit_json;
use super::request::RequestArgs;
use super::text_file::{json_lines, open_text};
use crate::api::http::wire::{BatchBody, BatchResults, JsonOp};
use crate::protocol::MAX_ITEMS;

#[derive(clap::Args)]
#[command(
    after_help = r#"Each line is like {"op": "put", "key": "a", "value": "1"}, or has op get or delete."#
)]
pub(super) struct Args {
    /// JSON Lines, with up to 10,000 operations [default: the standard input]
    file: Option<PathBuf>,

    #[command(flatten)]
    flags: RequestArgs,
}

pub(super) async fn run(Args { file, flags }: Args) -> Result<(), Failure> {
    let lines =
        json_lines::<JsonOp>(open_text(file.as_deref())?).map(|line| line.map(|(_, op)| op));
    // One past the limit is enough for the node to refuse it.
    let ops = lines.take(MAX_ITEMS + 1).collect::<Result<_, _>>()?;
    let BatchResults { results } = flags
        .request_to("batch", &[])?
        .post(&BatchBody { ops })
        .await?;
    results.iter().try_for_each(emit_json)?;
    let failed = results
        .iter()
        .filter(|result| result.detail.is_some())
        .count();
    if failed > 0 {
        return Err(Failure::Other(format!(
            "{failed} of {} operations failed",
            results.len()
        )));
    }
    Ok(())
}
