//! The reads of a string that is a large value.

use bytes::Bytes;

use super::strings::index_range;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, LargeReply, Outcome, Reply};
use crate::client::Download;
use crate::protocol::{MAX_VALUE, Value, not_for_large_values};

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
