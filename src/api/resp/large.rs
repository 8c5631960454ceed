//! Strings that are large values. They pass through a connection chunk by chunk, and are never held whole.

use std::io;

use bytes::Bytes;

use super::commands::set::set_large;
use super::commands::strings::index_range;
use super::input::Input;
use super::output::{Socket, Stream};
use super::session::Session;
use super::table;
use super::wire::{Args, Fault, LargeReply, Outcome, Reply};
use crate::client::Download;
use crate::protocol::{MAX_VALUE, Value, not_for_large_values};
use crate::{Error, Upload};

/// The reply of a command that reads a string, if that is a large value. The key has been taken off `args`.
pub async fn read(session: &Session, mut args: Args, value: Value) -> Outcome {
    let size = value.size();
    let range = match args.command {
        "strlen" => return Ok((size as usize).into()),
        "get" => 0..size,
        "getrange" | "substr" => {
            let range = index_range(args.integer()?, args.integer()?, size as usize);
            range.start as u64..range.end as u64
        }
        _ => return Err(not_for_large_values().into()),
    };
    if range.end - range.start > MAX_VALUE as u64 {
        return Ok(Reply::Large(Box::new(LargeReply { value, range })));
    }
    let mut download = Download::new(&session.node_client(), value).range(range);
    let mut bytes = Vec::new();
    while let Some(piece) = download.next().await? {
        bytes.extend_from_slice(&piece);
    }
    Ok(Bytes::from(bytes).into())
}

/// Once the length is out, a failure can only close the connection.
pub async fn send(
    reply: LargeReply,
    session: &Session,
    socket: &mut Socket<impl Stream>,
) -> io::Result<()> {
    let header = format!("${}\r\n", reply.range.end - reply.range.start);
    let download = Download::new(&session.node_client(), reply.value);
    let mut download = download.range(reply.range).chunk_by_chunk();
    let mut piece = match download.next().await {
        Ok(first) => first,
        Err(error) => {
            socket.send_error(Fault::from(error).without_resend());
            return Ok(());
        }
    };
    socket.send_part(header.into()).await?;
    while let Some(bytes) = piece {
        socket.send_part(bytes).await?;
        piece = download.next().await.map_err(io::Error::other)?;
    }
    socket.send_part("\r\n".into()).await
}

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
