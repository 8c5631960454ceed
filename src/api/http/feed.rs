//! The change feed, as pages or as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, HeaderValue};

use super::call::Call;
use super::wire::{JsonFeedPage, to_json};
use super::{problem, waiting};
use crate::protocol::{FeedPage, FeedRequest, Request};
use crate::{Code, Error};

const EVENT_STREAM: &str = "text/event-stream";
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
/// A stream sends its cursor at least this often, so that no proxy takes it for idle.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) async fn read(call: Call<'_>) -> Result<Response, Error> {
    let selection = call.selection()?;
    // A browser that reconnects sends the same URL, with the cursor that it began at.
    let resumed = call.header(&LAST_EVENT_ID, Code::BadCursor)?;
    let resumed = resumed.filter(|it| !it.is_empty()).map(String::from);
    let request = FeedRequest {
        namespace: call.target.namespace.clone(),
        cursor: resumed.or(selection.cursor),
        prefix: selection.prefix,
        values: selection.values,
        limit: selection.limit,
        at_most: waiting::duration(&call)?.unwrap_or_default(),
        options: call.options()?,
    };
    let mut accepted = call.head.headers.get_all(ACCEPT).iter();
    if accepted.any(|it| it.to_str().is_ok_and(|it| it.contains(EVENT_STREAM))) {
        return stream_events(&call, request).await;
    }
    let page: FeedPage = call.execute(Request::Feed(Box::new(request))).await?;
    call.json(&JsonFeedPage::from(page))
}

/// The first page is read at once, so that a bad request gets its status. A later error is the last event.
async fn stream_events(call: &Call<'_>, mut request: FeedRequest) -> Result<Response, Error> {
    request.at_most = Duration::ZERO;
    let first: FeedPage = call
        .execute(Request::Feed(Box::new(request.clone())))
        .await?;
    request.at_most = KEEP_ALIVE;

    let (access, caller) = (call.access.clone(), call.caller);
    let later = stream::unfold(Some(first.cursor.clone()), move |cursor| {
        let (access, mut request) = (access.clone(), request.clone());
        async move {
            request.cursor = Some(cursor?);
            let response = access.call(caller, Request::Feed(Box::new(request))).await;
            Some(match response.and_then(FeedPage::try_from) {
                Ok(page) => {
                    let cursor = page.cursor.clone();
                    (events_of(page), Some(cursor))
                }
                Err(error) => {
                    let problem = problem::body(problem::status_of(error.code), &error);
                    (event("event: problem\n", &problem), None)
                }
            })
        }
    });
    let events = stream::iter([events_of(first)])
        .chain(later)
        .take_until(call.stopping.clone().cancelled_owned())
        .map(|events| Ok::<_, Infallible>(Bytes::from(events)));

    let mut response = Response::new(Body::from_stream(events));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// Only the last item has the cursor as its id, so a client that is cut off before it gets the page again.
fn events_of(page: FeedPage) -> Vec<u8> {
    let JsonFeedPage {
        mut items, cursor, ..
    } = page.into();
    let id = format!("id: {cursor}\n");
    let Some(last) = items.pop() else {
        return format!("{id}\n").into();
    };
    let earlier = items.iter().flat_map(|item| event("", item));
    earlier.chain(event(&id, &last)).collect()
}

/// `fields` are the lines before its data.
fn event(fields: &str, data: &impl serde::Serialize) -> Vec<u8> {
    let json = to_json(data);
    [fields.as_bytes(), b"data: ", json.trim_ascii_end(), b"\n\n"].concat()
}
