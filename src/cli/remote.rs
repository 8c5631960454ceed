//! The node that a client command talks to.

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Builder;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, percent_encode};
use serde::de::DeserializeOwned;

use super::Failure;
use crate::api::ClusterStatus;
use crate::api::http::wire::Problem;
use crate::{Applied, Code, Error};

/// How long a node gets to answer, beyond the deadline that it was given.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub(super) struct RemoteArgs {
    /// Any node of the cluster
    #[arg(long, global = true, env = "RINGKV_URL", default_value = "http://127.0.0.1:7400")]
    pub url: String,

    /// The cluster secret, for a node that is not on loopback
    #[arg(long, global = true, env = "RINGKV_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    pub token: Option<String>,

    /// The namespace of keys
    #[arg(long, global = true, default_value = "default")]
    pub namespace: String,

    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Clone)]
pub(super) struct Remote {
    client: Client<HttpConnector, Full<Bytes>>,
    /// With no slash at its end.
    base: String,
    authorization: Option<HeaderValue>,
}

impl RemoteArgs {
    pub(super) fn remote(&self) -> Result<Remote, Failure> {
        Remote::new(&self.url, self.token.as_deref())
    }
}

impl Remote {
    pub(super) fn new(url: &str, token: Option<&str>) -> Result<Self, Failure> {
        let url = url.trim();
        let base = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let is_plain = |uri: Uri| uri.scheme_str() == Some("http") && !base.contains(['?', '#', '@']);
        if !base.parse().is_ok_and(is_plain) {
            return Err(Failure::Usage(
                "--url must look like http://HOST:PORT; a node serves no https".into(),
            ));
        }
        let token =
            token.map(|token| token.trim_start_matches('\u{feff}').trim()).filter(|token| !token.is_empty());
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(Duration::from_secs(10)));
        connector.set_keepalive(Some(PATIENCE));
        connector.set_nodelay(true);
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            base: base.trim_end_matches('/').into(),
            authorization: authorization
                .map_err(|_| Failure::Usage("--token holds a control character".into()))?,
        })
    }

    pub(super) fn request(&self, method: Method, target: &str) -> Builder {
        let request = Request::builder().method(method).uri(format!("{}{target}", self.base));
        self.authorization.iter().fold(request, |request, token| request.header(AUTHORIZATION, token))
    }

    /// Gives whatever the node answers.
    pub(super) async fn send(
        &self,
        request: Builder,
        body: Bytes,
        patience: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let request = request.body(Full::new(body));
        let request =
            request.map_err(|cause| Error::new(Code::BadRequest, format!("cannot send that: {cause}")))?;
        let applied = if request.method().is_safe() { Applied::No } else { Applied::Unknown };
        let lost = |cause: String| Error {
            applied,
            ..Error::new(Code::Unavailable, format!("no answer from {}: {cause}", self.base))
        };
        let exchange = async {
            let response = self.client.request(request).await.map_err(|error| {
                let cause =
                    std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
                if error.is_connect() {
                    return Error::new(Code::Unavailable, format!("cannot reach {}: {cause}", self.base));
                }
                lost(cause.to_string())
            })?;
            let (head, body) = response.into_parts();
            let body = body.collect().await.map_err(|cause| lost(cause.to_string()))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::time::timeout(patience, exchange).await.map_err(|_| lost(format!("waited {patience:?}")))?
    }

    /// Sends a request with no body, whose answer is JSON.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        patience: Duration,
    ) -> Result<T, Error> {
        self.tell(method, target, Bytes::new(), patience).await
    }

    /// An answer with no content reads as `null`.
    pub(super) async fn tell<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Bytes,
        patience: Duration,
    ) -> Result<T, Error> {
        let response = self.send(self.request(method, target), body, patience).await?;
        let json = if response.status() == StatusCode::NO_CONTENT { &b"null"[..] } else { response.body() };
        let parsed = response.status().is_success().then(|| serde_json::from_slice(json).ok());
        parsed.flatten().ok_or_else(|| self.error_in(&response))
    }

    pub(super) async fn status(&self) -> Result<ClusterStatus, Error> {
        self.ask(Method::GET, "/v1/cluster", PATIENCE).await
    }

    /// What an answer other than the expected one says.
    pub(super) fn error_in(&self, response: &Response<Bytes>) -> Error {
        match serde_json::from_slice::<Problem>(response.body()) {
            Ok(Problem { code, detail, applied, .. }) => {
                Error { code, detail, applied: applied.unwrap_or(Applied::No) }
            }
            Err(_) => Error::new(
                Code::Other,
                format!("{} answered {}, but not as ringkv does", self.base, response.status()),
            ),
        }
    }
}

/// Makes any bytes safe in a path or a query.
pub(super) fn escape(bytes: &(impl AsRef<[u8]> + ?Sized)) -> PercentEncode<'_> {
    percent_encode(bytes.as_ref(), NON_ALPHANUMERIC)
}
