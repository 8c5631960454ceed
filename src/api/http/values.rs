//! `/v1/kv/{namespace}/{key}`.

use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::wire::{self, JsonEntry, Siblings};
use super::{Api, bad_request, mismatched, problem, target};
use crate::api::{self, Context, Entry, KeyOp, Read, Value, Written};
use crate::{Code, Error};

/// Headers that change what a write means. To ignore one would do what the client did not ask.
static UNSUPPORTED_ON_WRITES: [HeaderName; 5] = [
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::IF_UNMODIFIED_SINCE,
    header::CONTENT_RANGE,
    header::CONTENT_ENCODING,
];

pub(super) async fn answer<B>(api: &Api, head: &Parts, path: &str, body: &mut B) -> Result<Response, Error>
where
    B: HttpBody<Data = Bytes> + Unpin,
{
    let mut request = target::key_request(path, &head.uri)?;
    let mut _room = None;
    request.op = match head.method {
        Method::GET | Method::HEAD => {
            refuse(&head.headers, &[header::IF_MATCH])?;
            KeyOp::Get
        }
        Method::PUT => {
            let context = context_of_write(&head.headers)?;
            let content_type = single(&head.headers, &header::CONTENT_TYPE, Code::BadRequest)?;
            let (bytes, room) = api.budget.receive(head, body).await?;
            _room = Some(room);
            KeyOp::Put { value: Value { bytes, content_type }, context }
        }
        Method::DELETE => KeyOp::Delete { context: context_of_write(&head.headers)? },
        _ => return Ok(bad_method(&head.method)),
    };
    match api.service.call(api::Request::Key(request)).await? {
        api::Response::Read(read) => read_response(api, read),
        api::Response::Written(written) => Ok(written_response(written)),
        _ => Err(mismatched()),
    }
}

fn context_of_write(headers: &HeaderMap) -> Result<Option<Context>, Error> {
    refuse(headers, &UNSUPPORTED_ON_WRITES)?;
    Ok(single(headers, &wire::CONTEXT, Code::BadContext)?.map(Context::from))
}

fn refuse(headers: &HeaderMap, names: &[HeaderName]) -> Result<(), Error> {
    match names.iter().find(|name| headers.contains_key(*name)) {
        Some(name) => {
            Err(Error::new(Code::Unsupported, format!("the {name} header is not supported on this request")))
        }
        None => Ok(()),
    }
}

fn single(headers: &HeaderMap, name: &HeaderName, code: Code) -> Result<Option<String>, Error> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(HeaderValue::to_str), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(text)), None) => Ok(Some(text.to_owned())),
        (Some(Err(_)), None) => Err(Error::new(code, format!("the {name} header is not ASCII"))),
        (Some(_), Some(_)) => Err(bad_request(format!("the {name} header is given twice"))),
    }
}

fn read_response(api: &Api, Read { mut entries, context, sloppy }: Read) -> Result<Response, Error> {
    let mut response = match entries.len() {
        0 => problem::response(&Error::new(Code::KeyNotFound, "the key does not exist"), &Method::GET),
        1 => value_response(api, entries.remove(0))?,
        _ => siblings_response(api, &entries)?,
    };
    stamp(response.headers_mut(), context, sloppy);
    Ok(response)
}

fn value_response(api: &Api, Entry { value, etag }: Entry) -> Result<Response, Error> {
    let length = value.bytes.len();
    let mut response = Response::new(api.budget.send(value.bytes)?.into());
    let headers = response.headers_mut();
    headers.reserve(7);
    let content_type = value.content_type.and_then(|text| HeaderValue::try_from(text).ok());
    headers.insert(
        header::CONTENT_TYPE,
        content_type.unwrap_or(const { HeaderValue::from_static(wire::OCTET_STREAM) }),
    );
    // A stored page is somebody's data, and must not run as a page of this node.
    headers.insert(header::CONTENT_SECURITY_POLICY, const { HeaderValue::from_static("sandbox") });
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    if length == 0 {
        // hyper leaves this out of its answer to a HEAD.
        headers.insert(header::CONTENT_LENGTH, const { HeaderValue::from_static("0") });
    }
    insert_etag(headers, &etag);
    Ok(response)
}

fn siblings_response(api: &Api, entries: &[Entry]) -> Result<Response, Error> {
    let siblings =
        entries.iter().map(|entry| JsonEntry::new(&entry.value.bytes, entry.value.content_type.as_deref()));
    let json = wire::to_json(&Siblings { siblings: siblings.collect() });
    let mut response = Response::new(api.budget.send(json.into())?.into());
    *response.status_mut() = StatusCode::MULTIPLE_CHOICES;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // Caches may keep a 300 unless told not to.
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn written_response(Written { context, etag, sloppy }: Written) -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    stamp(response.headers_mut(), context, sloppy);
    if let Some(etag) = etag {
        insert_etag(response.headers_mut(), &etag);
    }
    response
}

fn bad_method(method: &Method) -> Response {
    let error = Error::new(Code::BadMethod, format!("a key takes GET, HEAD, PUT and DELETE, not {method}"));
    let mut response = problem::response(&error, method);
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD, PUT, DELETE"));
    response
}

fn stamp(headers: &mut HeaderMap, context: Context, sloppy: bool) {
    headers.insert(&wire::CONTEXT, HeaderValue::try_from(context.0).expect("a node's contexts are URL-safe"));
    if sloppy {
        headers.insert(&wire::SLOPPY, HeaderValue::from_static("true"));
    }
}

fn insert_etag(headers: &mut HeaderMap, etag: &str) {
    headers.insert(
        header::ETAG,
        HeaderValue::try_from(["\"", etag, "\""].concat()).expect("a node's ETags are URL-safe"),
    );
}
