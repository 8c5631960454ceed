//! `txn`: conditions and operations on several keys, all or nothing.

use std::io::Read;
use std::path::PathBuf;

use bytes::Bytes;
use http::Method;

use super::failure::Failure;
use super::output::emit;
use super::request::RequestArgs;
use super::text_file::open_text;
use crate::api::http::wire::{self, TransactionBody};

/// Above what a node takes, so that its own error names the limit.
const MAX_FILE_BYTES: u64 = 128 << 20;

#[derive(clap::Args)]
#[command(
    after_help = r#"The file is like {"if": [{"key": "a", "absent": true}], "ops": [{"op": "put", "key": "a", "value": "1"}]}."#
)]
pub(super) struct Args {
    /// One JSON object, as for POST /v1/txn [default: the standard input]
    file: Option<PathBuf>,

    #[command(flatten)]
    flags: RequestArgs,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let mut text = Vec::new();
    let file = open_text(args.file.as_deref())?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut text)?;
    let body: TransactionBody = wire::from_json(&text)
        .map_err(|cause| Failure::Other(format!("this is not a transaction: {cause}")))?;
    let body = Bytes::from(wire::to_json(&body));

    let request = args.flags.request_to("txn", &[])?.applied_once(true);
    Ok(emit(request.send(Method::POST, body).await?.body())?)
}
