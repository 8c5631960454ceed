//! Sends each request as a token would that is limited to just what the request needs.
//!
//! A scan, a query or a page of a feed loses its own prefix, so that only the token's keeps other keys out. The usual
//! checkers then judge the answers.

use bytes::Bytes;
use ringkv::internal::{Core, KeyOp, Limits, Request, Response, Service, within_limits};
use ringkv::{Code, Error};

use super::journal::Journal;
use crate::violation::Promise;

/// What the tally calls the answers that are checked here.
pub const LIMITED_REQUEST: &str = "request of a limited token";
/// What the keys of a script that declares none begin with.
const UNDECLARED_KEYS: &str = "book";
/// What the fields in those keys begin with.
const PADDED_FIELDS: &str = "0";
/// One block in so many may use only fields, so that the sequencer stops it half way.
const OVERSTEPS: u128 = 8;

pub async fn call_as_limited(
    core: &Core,
    journal: &Journal,
    mut request: Request,
) -> Result<Response, Error> {
    let Some(mut limits) = take_limits(&mut request) else {
        return core.call(request).await;
    };
    let is_block = matches!(&request, Request::Transaction(it) if it.block.is_some());
    let oversteps = is_block && journal.now().as_millis().is_multiple_of(OVERSTEPS);
    if oversteps {
        limits.families = vec![PADDED_FIELDS.into()];
    }

    let lists_keys = !matches!(request, Request::Key(_));
    let outcome = within_limits(&limits, request, &|it| Service::call(core, it)).await;
    let is_foreign = |key: &&Bytes| !key.starts_with(limits.prefix.as_bytes());
    let shown = |key: &Bytes| format!("is shown {key:?}");
    let fault = match &outcome {
        Err(error) if error.code == Code::Forbidden && !oversteps => {
            Some(format!("is told: {error}"))
        }
        Ok(Response::Page(page)) if lists_keys => page
            .items
            .iter()
            .map(|it| &it.name)
            .find(is_foreign)
            .map(shown),
        Ok(Response::Feed(page)) => page
            .items
            .iter()
            .map(|it| &it.key)
            .find(is_foreign)
            .map(shown),
        _ => None,
    };
    journal.observations().tally.count(LIMITED_REQUEST, None);
    if let Some(fault) = fault {
        journal.fail(Promise::Tokens.broken(format!("a token with {limits:?} {fault}")));
    }
    outcome
}

/// `None` for a request that is about no part of a namespace.
fn take_limits(request: &mut Request) -> Option<Limits> {
    let text = |bytes: &[u8]| str::from_utf8(bytes).ok().map(String::from);
    let mut families = Vec::new();
    let prefix = match request {
        Request::Key(request) => {
            if !matches!(request.op, KeyOp::PutRestored(_)) {
                families.extend(request.field.as_deref().and_then(text));
            }
            text(&request.key)?
        }
        Request::Wait(wait) => text(&wait.key)?,
        Request::Batch { ops, .. } => text(common_prefix(ops.iter().map(|it| &it.key))?)?,
        Request::Transaction(transaction) if transaction.block.is_some() => {
            let is_in_book = |key: &Bytes| key.starts_with(UNDECLARED_KEYS.as_bytes());
            transaction
                .keys()
                .all(is_in_book)
                .then(|| UNDECLARED_KEYS.into())?
        }
        Request::Transaction(transaction) => text(common_prefix(transaction.keys())?)?,
        Request::Scan { selection, .. } => take_text(&mut selection.prefix)?,
        Request::Feed(feed) => take_text(&mut feed.prefix)?,
        Request::Query(query) => {
            let prefix = take_text(&mut query.prefix)?;
            families = query.limits.take().unwrap_or_default().families;
            prefix
        }
        _ => return None,
    };
    Some(Limits { prefix, families })
}

fn take_text(prefix: &mut Bytes) -> Option<String> {
    let text = str::from_utf8(prefix).ok()?.into();
    prefix.clear();
    Some(text)
}

fn common_prefix<'a>(keys: impl Iterator<Item = &'a Bytes>) -> Option<&'a [u8]> {
    keys.map(|key| &key[..]).reduce(|common, key| {
        let length = std::iter::zip(common, key)
            .take_while(|(a, b)| a == b)
            .count();
        &common[..length]
    })
}
