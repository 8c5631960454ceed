//! `HLEN`, `SCARD` and `DBSIZE`, which replicas answer from their counts where they can.

use std::time::Duration;

use bytes::Bytes;

use crate::api::resp::listing::Listing;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Outcome};
use crate::protocol::{KeyOp, Options, Request, Selection, Type};

/// Where the replicas differ, or have only just started, the records are read.
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn of_collection(session: &Session, mut args: Args, of: Type) -> Outcome {
    Ok(count_elements(session, &args.bytes()?, of).await?.into())
}

pub async fn count_elements(session: &Session, key: &Bytes, of: Type) -> Outcome<i64> {
    // A block must see the same elements in all of its reads.
    if session.has_view() || !session.is_past_first_level() {
        let elements = Listing::elements(session, key, of, Selection::default());
        return Ok(elements.count().await? as i64);
    }
    let mut request = session.key_request(key, None, KeyOp::Length { of }, None);
    if let Request::Key(request) = &mut request {
        request.options.timeout = Some(TIMEOUT);
    }
    Ok(session.request(request).await?)
}

pub async fn of_database(session: &Session, _: Args) -> Outcome {
    Ok(count_keys(session).await?.into())
}

pub async fn count_keys(session: &Session) -> Outcome<i64> {
    if !session.is_past_first_level() || session.now() == 0 {
        return Ok(Listing::keys(session, Selection::default()).count().await? as i64);
    }
    let request = Request::CountKeys {
        namespace: session.namespace.clone(),
        options: Options {
            timeout: Some(TIMEOUT),
            ..Options::default()
        },
    };
    Ok(session.request(request).await?)
}
