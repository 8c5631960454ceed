//! `put` and `get` of a large value, which is streamed.

use std::io::{self, IsTerminal, Read};

use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::failure::Failure;
use super::output::{emit, emit_line, is_closed};
use super::remote::RESPONSE_TIMEOUT;
use crate::Upload;

const PIECE: usize = 1 << 20;

/// Writes all that `source` has. After a failure, the cluster is told that no more will come.
pub(super) async fn fill(mut upload: Upload, mut source: impl Read) -> Result<Upload, Failure> {
    let mut piece = vec![0; PIECE];
    let failure = loop {
        let written = match source.read(&mut piece) {
            Ok(0) => return Ok(upload),
            Ok(length) => upload.write(&piece[..length]).await.map_err(Failure::from),
            Err(cause) => Err(Failure::Other(format!("cannot read the value: {cause}"))),
        };
        if let Err(failure) = written {
            break failure;
        }
    };
    upload.abandon().await;
    Err(failure)
}

/// Copies the body to the standard output as it arrives.
pub(super) async fn print(response: Response<Incoming>, length: u64) -> Result<(), Failure> {
    if io::stdout().is_terminal() {
        return Ok(emit_line(format_args!(
            "({length} bytes: redirect them to a file)"
        ))?);
    }
    let mut body = response.into_body();
    let mut printed = 0;
    while printed < length && !is_closed() {
        let Ok(Some(Ok(frame))) = timeout(RESPONSE_TIMEOUT, body.frame()).await else {
            return Err(Failure::Other(format!(
                "the value broke off after {printed} of {length} bytes; it may have been replaced meanwhile"
            )));
        };
        let piece = frame.into_data().unwrap_or_default();
        emit(&piece)?;
        printed += piece.len() as u64;
    }
    Ok(())
}
