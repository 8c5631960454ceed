//! What a handler is given, and the steps that most of them share.

use axum::response::Response;
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::target::{Query, Target};
use super::{Api, bad_request, wire};
use crate::api::Caller;
use crate::protocol::{Context, KeyOp, KeyRequest, Options, Request, Selection};
use crate::{Code, Error};

pub(super) struct Call<'a> {
    pub api: &'a Api,
    pub caller: Caller,
    pub head: &'a Parts,
    pub target: Target,
    pub query: Query,
    pub body: Bytes,
}

impl Call<'_> {
    pub async fn ask<T: TryFrom<crate::protocol::Response, Error = Error>>(
        &self,
        request: Request,
    ) -> Result<T, Error> {
        self.api.access.call(self.caller, request).await?.try_into()
    }

    /// Asks about the key in the path, or about its field unless a handler has taken that name out.
    pub async fn on_key<T: TryFrom<crate::protocol::Response, Error = Error>>(
        &mut self,
        op: KeyOp,
    ) -> Result<T, Error> {
        let Target {
            namespace,
            key,
            name: field,
        } = std::mem::take(&mut self.target);
        self.ask(Request::Key(KeyRequest {
            namespace,
            key,
            field,
            op,
            options: self.options()?,
        }))
        .await
    }

    pub fn options(&self) -> Result<Options, Error> {
        Ok(Options {
            r: self.query.get("r", Code::BadQuorum, str::parse)?,
            w: self.query.get("w", Code::BadQuorum, str::parse)?,
            sloppy: self.query.get("sloppy", Code::BadRequest, str::parse)?,
            timeout: self
                .query
                .get("timeout", Code::BadRequest, humantime::parse_duration)?,
            ttl: self.query.get("ttl", Code::BadRequest, str::parse)?,
        })
    }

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
        })
    }

    pub fn context(&self) -> Result<Option<Context>, Error> {
        Ok(self
            .header(&wire::CONTEXT, Code::BadContext)?
            .map(|text| text.to_owned().into()))
    }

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

    /// Whatever its `Content-Type` says, since `curl -d` calls everything a form.
    pub fn json_body<T: DeserializeOwned>(&self) -> Result<T, Error> {
        wire::from_json(&self.body).map_err(|cause| {
            bad_request(format!(
                "the body is not the JSON that this route takes: {cause}"
            ))
        })
    }

    pub fn json(&self, body: &impl Serialize) -> Result<Response, Error> {
        let blame = |error: Error| {
            if self.head.method.is_safe() {
                error
            } else {
                error.maybe_applied()
            }
        };
        let mut response = Response::new(
            self.api
                .budget
                .send(wire::to_json(body).into())
                .map_err(blame)?
                .into(),
        );
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
            .headers_mut()
            .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}
