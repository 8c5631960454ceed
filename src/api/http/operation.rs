//! One method on one path: what it takes, what it answers, and who handles it.

use axum::response::Response;
use futures_util::future::BoxFuture;
use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Method};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::parameters::Parameter;
use super::target::Target;
use super::{Call, bad_request};
use crate::{Code, Error};

/// Headers that change what a write means. To ignore one would do what the client did not ask.
static MEANINGFUL: [HeaderName; 5] = [
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::IF_UNMODIFIED_SINCE,
    header::CONTENT_RANGE,
    header::CONTENT_ENCODING,
];

pub(super) type Handler = for<'a> fn(Call<'a>) -> BoxFuture<'a, Result<Response, Error>>;

pub(super) struct Operation {
    pub method: Method,
    /// `{*name}` takes the rest of the path.
    pub path: &'static str,
    pub summary: &'static str,
    pub parameters: Vec<&'static Parameter>,
    pub body: Option<Content>,
    /// Apart from errors.
    pub answers: Vec<(u16, &'static str, Option<Content>)>,
    pub handler: Handler,
    /// It needs no token.
    pub is_public: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Content {
    Media(&'static str),
    Json(fn(&mut SchemaGenerator) -> Schema),
}

pub(super) struct Table {
    pub operations: Vec<Operation>,
    paths: matchit::Router<Vec<usize>>,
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
            body: None,
            answers: Vec::new(),
        }
    }

    pub fn takes(mut self, parameters: &'static [Parameter]) -> Self {
        self.parameters.extend(parameters);
        self
    }

    pub fn public(self) -> Self {
        Self {
            is_public: true,
            ..self
        }
    }

    pub fn body(self, content: Content) -> Self {
        Self {
            body: Some(content),
            ..self
        }
    }

    pub fn answers(
        mut self,
        status: u16,
        meaning: &'static str,
        content: impl Into<Option<Content>>,
    ) -> Self {
        self.answers.push((status, meaning, content.into()));
        self
    }

    pub fn check_headers(&self, headers: &HeaderMap) -> Result<(), Error> {
        let is_taken = |name: &HeaderName| self.parameters.iter().any(|taken| name == taken.name);
        let suspects = if self.method.is_safe() {
            &MEANINGFUL[..1]
        } else {
            &MEANINGFUL
        };
        match suspects
            .iter()
            .find(|name| headers.contains_key(*name) && !is_taken(name))
        {
            Some(name) => Err(Error::new(
                Code::Unsupported,
                format!("the {name} header is not supported on this request"),
            )),
            None => Ok(()),
        }
    }
}

impl Table {
    pub fn new(operations: Vec<Operation>) -> Self {
        let mut paths = matchit::Router::new();
        for operation in &operations {
            let rows = (0..operations.len()).filter(|&row| operations[row].path == operation.path);
            // Only a path that is there already is refused.
            let _ = paths.insert(operation.path, rows.collect());
        }
        Self { operations, paths }
    }

    /// A `HEAD` is answered as a `GET`, and the server leaves out the body.
    pub fn find(&self, method: &Method, path: &str) -> Result<(&Operation, Target), Error> {
        let found = self.paths.at(path).map_err(|_| self.nothing_at(path))?;
        let wanted = if method == Method::HEAD {
            &Method::GET
        } else {
            method
        };
        match found
            .value
            .iter()
            .map(|&row| &self.operations[row])
            .find(|row| row.method == wanted)
        {
            Some(operation) => Ok((operation, Target::of(&found.params)?)),
            None => Err(Error::new(
                Code::BadMethod,
                format!("this path takes {}, not {method}", self.methods(path)),
            )),
        }
    }

    pub fn allow_header(&self, path: &str) -> Option<(HeaderName, HeaderValue)> {
        Some((header::ALLOW, self.methods(path).try_into().ok()?))
    }

    fn methods(&self, path: &str) -> String {
        let rows = self
            .paths
            .at(path)
            .into_iter()
            .flat_map(|found| found.value);
        let names = rows.map(|&row| self.operations[row].method.as_str());
        names
            .map(|name| if name == "GET" { "GET, HEAD" } else { name })
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn nothing_at(&self, path: &str) -> Error {
        let longer = format!("{path}x");
        match self
            .paths
            .at(&longer)
            .ok()
            .and_then(|found| found.params.iter().last())
        {
            Some((name, "x")) => bad_request(format!("the {name} is empty")),
            _ => Error::new(
                Code::UnknownRoute,
                format!("there is nothing at {path}: keys are at /v1/kv/default/{{key}}"),
            ),
        }
    }
}
