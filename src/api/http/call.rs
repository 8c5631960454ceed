//! What a handler is given, and the steps that most of them share.

use axum::response::Response;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::error::bad_request;
use super::target::{Query, Target};
use super::wire::{self, JsonItem, JsonPage};
use crate::api::{Access, Caller};
use crate::protocol::{self, Context, KeyOp, KeyRequest, Options, Page, Request, Selection, Type};
use crate::{Client, Code, Error};

/// A page with more items is encoded on another thread, so that it holds up no request.
const LARGE_PAGE: usize = 1000;

/// One request that has been routed, authenticated and received in full.
pub(super) struct Call<'a> {
    pub access: &'a Access,
    /// Cancelled when the listener stops.
    pub stopping: &'a CancellationToken,
    /// Held while a large page is encoded, so that those take one core at most.
    pub page_turn: &'a Mutex<()>,
    pub caller: Caller,
    pub head: &'a Parts,
    pub target: Target,
    pub query: Query,
    pub body: Bytes,
}

impl Call<'_> {
    /// Sends a request to the node with the caller's rights, and expects a `T` in response.
    pub async fn execute<T: TryFrom<protocol::Response, Error = Error>>(
        &self,
        request: Request,
    ) -> Result<T, Error> {
        self.access.call(self.caller, request).await?.try_into()
    }

    /// Runs an operation on the key in the path. A name after the key is taken for a map's field,
    /// so a handler for which it is something else must take it out of `target` first.
    pub async fn execute_on_key<T: TryFrom<protocol::Response, Error = Error>>(
        &mut self,
        op: KeyOp,
    ) -> Result<T, Error> {
        let Target {
            namespace,
            key,
            name: field,
        } = std::mem::take(&mut self.target);
        let options = self.options()?;
        let request = KeyRequest {
            namespace,
            key,
            field,
            op,
            options,
        };
        self.execute(Request::Key(request)).await
    }

    /// The quorums, deadline and TTL in the query, and the idempotency key.
    pub fn options(&self) -> Result<Options, Error> {
        let r = self.query.get("r", Code::BadQuorum, str::parse)?;
        let w = self.query.get("w", Code::BadQuorum, str::parse)?;
        let options = Options {
            sloppy: self.query.get("sloppy", Code::BadRequest, str::parse)?,
            timeout: self
                .query
                .get("timeout", Code::BadRequest, humantime::parse_duration)?,
            ttl: self.query.get("ttl", Code::BadRequest, str::parse)?,
            idempotency_key: self.idempotency_key()?,
            ..Options::default()
        };
        Ok(options.with_quorums(r, w))
    }

    fn idempotency_key(&self) -> Result<Option<String>, Error> {
        let in_query = self
            .query
            .get("idempotency_key", Code::BadRequest, str::parse)?;
        match (
            in_query,
            self.header(&wire::IDEMPOTENCY_KEY, Code::BadRequest)?,
        ) {
            (in_query, None) => Ok(in_query),
            // The IETF's draft has it in quotes, and most clients send it bare.
            (None, Some(header)) => Ok(Some(header.trim_matches('"').into())),
            (Some(_), Some(_)) => Err(Error::new(
                Code::BadRequest,
                "the idempotency key is given twice",
            )),
        }
    }

    /// The bounds and paging of a listing, from the query.
    pub fn selection(&self) -> Result<Selection, Error> {
        let [prefix, start, end] =
            ["prefix", "start", "end"].map(|name| self.query.bytes(name).unwrap_or_default());
        Ok(Selection {
            prefix,
            start,
            end,
            reverse: self.query.flag("reverse")?,
            values: self.query.flag("values")?,
            limit: self.query.get("limit", Code::BadRequest, str::parse)?,
            cursor: self
                .query
                .get("cursor", Code::BadCursor, str::parse::<String>)?
                .filter(|text| !text.is_empty()),
            own_expiries: false,
        })
    }

    /// The typed API, with the caller's rights.
    pub fn client(&self) -> Client {
        self.access.client(self.caller)
    }

    pub fn content_type(&self) -> Result<Option<&str>, Error> {
        self.header(&CONTENT_TYPE, Code::BadRequest)
    }

    /// The causal context that the client sent.
    pub fn context(&self) -> Result<Option<Context>, Error> {
        Ok(self
            .header(&wire::CONTEXT, Code::BadContext)?
            .map(|text| text.to_owned().into()))
    }

    /// A header that may be given once. `code` is the error for a value that is not ASCII.
    pub fn header(&self, name: &HeaderName, code: Code) -> Result<Option<&str>, Error> {
        let mut values = self.head.headers.get_all(name).iter();
        match (values.next().map(HeaderValue::to_str), values.next()) {
            (None, _) => Ok(None),
            (Some(Ok(text)), None) => Ok(Some(text)),
            (Some(Err(_)), None) => {
                Err(Error::new(code, format!("the {name} header is not ASCII")))
            }
            (Some(_), Some(_)) => Err(bad_request(format!("the {name} header is given twice"))),
        }
    }

    /// Parses the body as JSON. It ignores `Content-Type`, since `curl -d` calls everything a form.
    pub fn json_body<T: DeserializeOwned>(&self) -> Result<T, Error> {
        wire::from_json(&self.body).map_err(|cause| {
            bad_request(format!(
                "the body is not the JSON that this route takes: {cause}"
            ))
        })
    }

    /// Builds a JSON response.
    pub fn json(&self, body: &impl Serialize) -> Result<Response, Error> {
        Ok(json_response(body))
    }

    /// Builds the response to a listing. `item_named` is as for [`JsonPage::of`].
    #[expect(clippy::disallowed_methods, reason = "the simulator runs no HTTP")]
    pub async fn json_page(
        &self,
        page: Page,
        item_named: impl Fn(&[u8], Type) -> JsonItem + Send + 'static,
    ) -> Result<Response, Error> {
        let is_large = page.items.len() > LARGE_PAGE;
        let encode = move || json_response(&JsonPage::of(page, item_named));
        if !is_large {
            return Ok(encode());
        }
        let _turn = self.page_turn.lock().await;
        let encoded = tokio::task::spawn_blocking(encode).await;
        encoded.map_err(|_| Error::new(Code::Internal, "the page could not be encoded"))
    }
}

fn json_response(body: &impl Serialize) -> Response {
    let mut response = Response::new(wire::to_json(body).into());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
