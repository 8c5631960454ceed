//! `txn`: conditions and operations on several keys, all or nothing.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderValue, Method};
use bytes::Bytes;

use super::failure::Failure;
use super::output::{emit, say};
use super::request::RequestArgs;
use super::text_file::open_text;
use crate::Applied;
use crate::api::http::wire::{self, TransactionBody};
use crate::client::new_idempotency_key;

/// Above what a node takes, so that its own error names the limit.
const MAX_FILE_BYTES: u64 = 128 << 20;
const MAX_RESENDS: usize = 3;
const RESEND_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = r#"The file is like {"if": [{"key": "a", "absent": true}], "ops": [{"op": "put", "key": "a", "value": "1"}]}."#
)]
pub(super) struct Args {
    /// One JSON object, as for POST /v1/txn [default: the standard input]
    file: Option<PathBuf>,

    /// For ten minutes, a repeat with this key gets the first answer [default: a random one]
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<HeaderValue>,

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

    let random = || HeaderValue::try_from(new_idempotency_key()).expect("it is ASCII");
    let key = args.idempotency_key.unwrap_or_else(random);
    let request = args.flags.request_to("txn", &[])?;
    let request = request.header(&wire::IDEMPOTENCY_KEY, Some(key.clone()));
    let mut resends = 0;
    loop {
        let mut error = match request.send(Method::POST, body.clone()).await {
            Ok(response) => return Ok(emit(response.body())?),
            Err(error) => error,
        };
        // Only the transaction's own answer tells what became of an earlier send.
        if resends > 0 && error.code.is_failure() {
            error.applied = Applied::Unknown;
        }
        if error.applied == Applied::No {
            return Err(error.into());
        }
        if resends == MAX_RESENDS {
            say(format_args!(
                "It is safe to repeat with --idempotency-key {key:?}."
            ));
            return Err(error.into());
        }
        resends += 1;
        tokio::time::sleep(RESEND_PAUSE).await;
    }
}
