//! A `SET` of a large value, which passes through its connection chunk by chunk.

use std::io;

use bytes::Bytes;

use super::commands::set::set_large;
use super::input::Input;
use super::output::Stream;
use super::session::Session;
use super::table;
use super::wire::{Fault, Outcome};
use crate::protocol::not_for_large_values;
use crate::{Error, Upload};

/// The upload for the value of a `SET` that has `length` bytes.
pub async fn begin(session: &Session, key: &[u8], length: usize) -> Result<Upload, Error> {
    if session.transaction.is_some() || session.is_subscribed() {
        return Err(not_for_large_values());
    }
    let mut upload = session.node_client().upload(key);
    upload.begin(length as u64).await?;
    Ok(upload)
}

/// Takes a value of `length` bytes off the connection. After a failure the rest is dropped, so that the client
/// can be told.
pub async fn receive(
    mut upload: Result<Upload, Error>,
    mut length: usize,
    input: &mut Input<'_>,
    stream: &mut impl Stream,
) -> io::Result<Result<Upload, Error>> {
    while length > 0 {
        let piece = input.read_value(stream, length).await?;
        length -= piece.len();
        if let Ok(open) = &mut upload
            && let Err(error) = open.write(&piece).await
        {
            upload = Err(error);
        }
    }
    Ok(upload)
}

/// Runs the command whose value has been received. Its `words` have an empty one in that place.
pub async fn finish(
    session: &Session,
    words: Vec<Bytes>,
    upload: Result<Upload, Error>,
) -> Outcome {
    let mut upload = upload?;
    let call = table::parse(words)?;
    session.try_to_learn_time().await;
    let (value, unsettled) = upload.seal().await?;
    let outcome = set_large(session, call.args, value).await;
    if let Some(unsettled) = unsettled
        && !outcome.as_ref().is_err_and(Fault::is_maybe_applied)
    {
        unsettled.settle().await;
    }
    outcome
}
