//! One method on one path: what it takes, what it returns, and which function handles it.

use axum::response::Response;
use futures_util::future::BoxFuture;
use http::header::{self, HeaderName};
use http::{HeaderMap, Method};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::call::Call;
use super::parameters::Parameter;
use crate::{Code, Error};

/// Headers that change what a write means.
static SEMANTIC_HEADERS: [HeaderName; 6] = [
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::IF_UNMODIFIED_SINCE,
    header::CONTENT_RANGE,
    header::CONTENT_ENCODING,
    HeaderName::from_static("idempotency-key"),
];

pub(super) type Handler = for<'a> fn(Call<'a>) -> BoxFuture<'a, Result<Response, Error>>;

pub(super) struct Operation {
    pub method: Method,
    /// `{*name}` takes the rest of the path.
    pub path: &'static str,
    pub summary: &'static str,
    pub parameters: Vec<&'static Parameter>,
    /// The types of body that it takes.
    pub bodies: Vec<Content>,
    /// The responses other than errors.
    pub responses: Vec<ResponseSpec>,
    /// The headers that its responses may have.
    pub response_headers: Vec<&'static Parameter>,
    pub handler: Handler,
    /// Whether it is served without a token.
    pub is_public: bool,
    /// Whether its body may be a large value.
    pub streams_body: bool,
}

/// The type of a body: a media type, or JSON with a schema.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Media(&'static str),
    Json(fn(&mut SchemaGenerator) -> Schema),
}

pub(super) struct ResponseSpec {
    pub status: u16,
    pub meaning: &'static str,
    pub content: Option<Content>,
}

impl Content {
    pub fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }
}

impl Operation {
    pub fn new(
        method: Method,
        path: &'static str,
        summary: &'static str,
        handler: Handler,
    ) -> Self {
        Self {
            method,
            path,
            summary,
            handler,
            parameters: Vec::new(),
            is_public: false,
            streams_body: false,
            bodies: Vec::new(),
            responses: Vec::new(),
            response_headers: Vec::new(),
        }
    }

    pub fn takes(mut self, parameters: &'static [Parameter]) -> Self {
        self.parameters.extend(parameters);
        self
    }

    pub fn gives(mut self, headers: &'static [Parameter]) -> Self {
        self.response_headers.extend(headers);
        self
    }

    pub fn public(self) -> Self {
        Self {
            is_public: true,
            ..self
        }
    }

    pub fn streaming(self) -> Self {
        Self {
            streams_body: true,
            ..self
        }
    }

    pub fn body(mut self, content: Content) -> Self {
        self.bodies.push(content);
        self
    }

    pub fn responds(
        mut self,
        status: u16,
        meaning: &'static str,
        content: impl Into<Option<Content>>,
    ) -> Self {
        self.responses.push(ResponseSpec {
            status,
            meaning,
            content: content.into(),
        });
        self
    }

    /// Refuses a header that changes the request's meaning unless this operation supports it. To
    /// ignore it would do something that the client did not ask for.
    pub fn check_headers(&self, headers: &HeaderMap) -> Result<(), Error> {
        let is_supported =
            |name: &HeaderName| self.parameters.iter().any(|taken| name == taken.name);
        if self.method.is_safe() {
            return Ok(());
        }
        for name in &SEMANTIC_HEADERS {
            if headers.contains_key(name) && !is_supported(name) {
                let detail = format!("the {name} header is not supported on this request");
                return Err(Error::new(Code::Unsupported, detail));
            }
        }
        Ok(())
    }
}
