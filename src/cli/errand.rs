//! One request about data, as a command puts it together.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Failure;
use super::remote::{PATIENCE, Remote, RemoteArgs, escape};
use crate::api::http::wire;
use crate::protocol::MAX_KEY;
use crate::{Code, Error, Quorum};

/// The flags of every command about data.
#[derive(clap::Args)]
#[command(next_help_heading = "Quorums")]
pub(super) struct Reach {
    /// Replicas that must answer a read: one, quorum, all or a number
    #[arg(short, long, global = true, value_name = "QUORUM")]
    r: Option<Quorum>,

    /// Replicas that must have a write on disk
    #[arg(short, long, global = true, value_name = "QUORUM")]
    w: Option<Quorum>,

    /// Let other nodes stand in for replicas that are down
    #[arg(long, global = true)]
    sloppy: bool,

    /// The deadline of a request [default: 5s]
    #[arg(long, global = true, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    pub remote: RemoteArgs,
}

#[derive(Clone)]
pub(super) struct Errand {
    remote: Remote,
    target: String,
    headers: Vec<(HeaderName, HeaderValue)>,
    patience: Duration,
}

impl Reach {
    /// A request to `/v1/{route}/{namespace}`, followed by the names.
    pub fn at(&self, route: &str, names: &[&OsStr]) -> Result<Errand, Failure> {
        let mut target = format!("/v1/{route}/{}", escape(self.remote.namespace()));
        for name in names {
            if name.len() > MAX_KEY {
                return Err(Error::new(
                    Code::TooLarge,
                    format!("a key or field is over the limit of {MAX_KEY} bytes"),
                )
                .into());
            }
            target += &format!("/{}", escape(name.as_bytes()));
        }
        let patience = PATIENCE.saturating_add(self.timeout.unwrap_or_default());
        let errand = Errand {
            remote: self.remote.remote()?,
            target: target + "?",
            headers: Vec::new(),
            patience,
        };
        let timeout = self
            .timeout
            .map(|timeout| format!("{}ns", timeout.as_nanos()));
        Ok(errand
            .with("r", self.r)
            .with("w", self.w)
            .flag("sloppy", self.sloppy)
            .with("timeout", timeout))
    }
}

impl Errand {
    pub fn with(self, name: &str, value: Option<impl Display>) -> Self {
        self.with_bytes(name, value.map(|value| value.to_string()))
    }

    pub fn with_bytes(mut self, name: &str, value: Option<impl AsRef<OsStr>>) -> Self {
        self.target
            .extend(value.map(|value| format!("&{name}={}", escape(value.as_ref().as_bytes()))));
        self
    }

    pub fn flag(self, name: &str, is_set: bool) -> Self {
        self.with(name, is_set.then_some(true))
    }

    pub fn header(mut self, name: &HeaderName, value: Option<HeaderValue>) -> Self {
        self.headers
            .extend(value.map(|value| (name.clone(), value)));
        self
    }

    /// Gives a success, or an answer about the key, which may be that it is absent or has siblings.
    pub async fn send(&self, method: Method, body: Bytes) -> Result<Response<Bytes>, Failure> {
        let request = self.remote.request(method, &self.target);
        let request = self.headers.iter().fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        // The second term lets a large value cross a slow link.
        let patience = self
            .patience
            .saturating_add(Duration::from_secs(body.len() as u64 >> 16));
        let response = self.remote.send(request, body, patience).await?;
        let is_ours = response.status().is_success() && wire::is_json(response.headers());
        if is_ours
            || response.status() != StatusCode::PRECONDITION_FAILED
                && response.headers().contains_key(&wire::CONTEXT)
        {
            return Ok(response);
        }
        Err(self.remote.error_in(&response).into())
    }

    pub async fn get<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.parse(&self.send(Method::GET, Bytes::new()).await?)
    }

    pub async fn post<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<T, Failure> {
        self.parse(&self.send(Method::POST, wire::to_json(body).into()).await?)
    }

    pub async fn patch(&self, body: &impl Serialize) -> Result<Response<Bytes>, Failure> {
        self.send(Method::PATCH, wire::to_json(body).into()).await
    }

    pub fn parse<T: DeserializeOwned>(&self, response: &Response<Bytes>) -> Result<T, Failure> {
        serde_json::from_slice(response.body()).map_err(|_| self.remote.error_in(response).into())
    }
}
