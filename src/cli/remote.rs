//! An HTTP client for the node that a command talks to.

use std::error::Error as _;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::request::Builder;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, percent_encode};
use serde::de::DeserializeOwned;

use super::failure::Failure;
use super::trust;
use crate::api::http::wire::Problem;
use crate::client::Backend;
use crate::protocol::{self, ClusterStatus, DEFAULT_NAMESPACE};
use crate::quic::frame;
use crate::{Applied, Code, Error};

/// How long a node gets to answer, beyond the deadline that it was given.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub(super) struct RemoteArgs {
    /// Any node of the cluster
    #[arg(
        long,
        global = true,
        env = "RINGKV_URL",
        default_value = "http://127.0.0.1:7400"
    )]
    pub url: String,

    /// A token, or the cluster secret
    #[arg(
        long,
        global = true,
        env = "RINGKV_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub token: Option<String>,

    /// The certificates to trust for https, in PEM [default: the system's]
    #[arg(long, global = true, env = "RINGKV_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// The namespace of keys [default: default]
    #[arg(long, global = true)]
    pub namespace: Option<String>,

    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Clone)]
pub(super) struct Remote {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// The node's URL, without a trailing slash.
    base: String,
    authorization: Option<HeaderValue>,
}

impl RemoteArgs {
    pub(super) fn remote(&self) -> Result<Remote, Failure> {
        Remote::new(&self.url, self.token.as_deref(), self.ca_pem()?.as_deref())
    }

    pub(super) fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub(super) fn ca_pem(&self) -> Result<Option<Vec<u8>>, Failure> {
        let read = |path: &PathBuf| {
            let mut pem = Vec::new();
            let read = File::open(path).and_then(|file| file.take(4 << 20).read_to_end(&mut pem));
            read.map(|_| pem)
                .map_err(|cause| Failure::Usage(format!("--ca-file {}: {cause}", path.display())))
        };
        self.ca_file.as_ref().map(read).transpose()
    }
}

impl Remote {
    pub(super) fn new(
        url: &str,
        token: Option<&str>,
        ca_pem: Option<&[u8]>,
    ) -> Result<Self, Failure> {
        let base = base_url(url)?;
        let connector = connector(&base, ca_pem)?;
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            base: base.trim_end_matches('/').into(),
            authorization: authorization_header(token)?,
        })
    }

    /// The typed API, by way of this node's HTTP port.
    pub(super) fn into_client(self) -> crate::Client {
        crate::Client::local(Arc::new(self))
    }

    pub(super) fn request(&self, method: Method, target: &str) -> Builder {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{target}", self.base));
        self.authorization.iter().fold(request, |request, token| {
            request.header(AUTHORIZATION, token)
        })
    }

    /// Returns the node's response, whatever its status.
    pub(super) async fn send(
        &self,
        request: Builder,
        body: Bytes,
        timeout: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let response = self.open(request, body, timeout).await?;
        self.receive(response, timeout).await
    }

    /// As [`Self::send`], but the body of the response has yet to be received.
    pub(super) async fn open(
        &self,
        request: Builder,
        body: Bytes,
        timeout: Duration,
    ) -> Result<Response<Incoming>, Error> {
        let request = request.body(Full::new(body));
        let request = request
            .map_err(|cause| Error::new(Code::BadRequest, format!("cannot send that: {cause}")))?;
        let applied = if request.method().is_safe() {
            Applied::No
        } else {
            Applied::Unknown
        };
        let answered = tokio::time::timeout(timeout, self.client.request(request)).await;
        let answered = answered.map_err(|_| self.lost(applied, format!("waited {timeout:?}")))?;
        let mut response = answered.map_err(|error| {
            let cause = std::iter::successors(error.source(), |&cause| cause.source())
                .last()
                .unwrap_or(&error);
            if error.is_connect() {
                return Error::new(
                    Code::Unavailable,
                    format!("cannot reach {}: {cause}", self.base),
                );
            }
            self.lost(applied, cause.to_string())
        })?;
        // For `error_in`: a gateway that fails may have passed the request on.
        if !response.status().is_client_error() {
            response.extensions_mut().insert(applied);
        }
        Ok(response)
    }

    pub(super) async fn receive(
        &self,
        response: Response<Incoming>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let (head, body) = response.into_parts();
        let applied = *head.extensions.get().unwrap_or(&Applied::No);
        let body = tokio::time::timeout(timeout, body.collect()).await;
        let body = body
            .map_err(|_| self.lost(applied, format!("waited {timeout:?}")))?
            .map_err(|cause| self.lost(applied, cause.to_string()))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// Once the connection is made, a write that gets no response may still have been applied.
    fn lost(&self, applied: Applied, cause: String) -> Error {
        let detail = format!("no answer from {}: {cause}", self.base);
        Error {
            applied,
            ..Error::new(Code::Unavailable, detail)
        }
    }

    /// Sends a request with no body, and parses the JSON response.
    pub(super) async fn fetch_json<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        timeout: Duration,
    ) -> Result<T, Error> {
        self.send_json(method, target, Bytes::new(), timeout).await
    }

    /// Sends a request, and parses the JSON response. A 204 is parsed as `null`.
    pub(super) async fn send_json<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Bytes,
        timeout: Duration,
    ) -> Result<T, Error> {
        let response = self
            .send(self.request(method, target), body, timeout)
            .await?;
        let json = if response.status() == StatusCode::NO_CONTENT {
            &b"null"[..]
        } else {
            response.body()
        };
        if response.status().is_success()
            && let Ok(parsed) = serde_json::from_slice(json)
        {
            return Ok(parsed);
        }
        Err(self.error_in(&response))
    }

    pub(super) async fn status(&self) -> Result<ClusterStatus, Error> {
        self.fetch_json(Method::GET, "/v1/cluster", RESPONSE_TIMEOUT)
            .await
    }

    /// The error that an unexpected response reports.
    pub(super) fn error_in(&self, response: &Response<Bytes>) -> Error {
        match serde_json::from_slice::<Problem>(response.body()) {
            Ok(Problem {
                code,
                detail,
                applied,
                ..
            }) => Error {
                code,
                detail,
                applied: applied.unwrap_or(Applied::No),
            },
            Err(_) => Error {
                code: Code::Other,
                detail: format!(
                    "{} answered {}, but not as ringkv does",
                    self.base,
                    response.status()
                ),
                applied: *response.extensions().get().unwrap_or(&Applied::No),
            },
        }
    }
}

/// Sends typed requests through `POST /v1/native`.
impl Backend for Remote {
    fn call(&self, request: protocol::Request) -> BoxFuture<'_, Result<protocol::Response, Error>> {
        Box::pin(async move {
            // Every request here is a POST, but a failed read cannot have changed anything.
            let correct_applied = |error: Error| {
                if request.is_write() {
                    error
                } else {
                    Error::new(error.code, error.detail)
                }
            };

            let body = rmp_serde::to_vec_named(&request).expect("our own types encode into memory");
            let post = self.request(Method::POST, "/v1/native");
            let own_timeout = request.options().and_then(|it| it.timeout);
            let timeout = (4 * RESPONSE_TIMEOUT).saturating_add(own_timeout.unwrap_or_default());
            let response = self
                .send(post, body.into(), timeout)
                .await
                .map_err(correct_applied)?;
            if response.status().is_success()
                && let Ok(decoded) = frame::decode(response.body())
            {
                return Ok(decoded);
            }
            Err(correct_applied(self.error_in(&response)))
        })
    }
}

/// Checks `--url`, and adds the scheme if it has none.
fn base_url(url: &str) -> Result<String, Failure> {
    let url = url.trim();
    let base = if url.contains("://") {
        url.to_owned()
    } else {
        format!("http://{url}")
    };
    let is_http = base
        .parse()
        .is_ok_and(|uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")));
    if !is_http || base.contains(['?', '#', '@']) {
        return Err(Failure::Usage(
            "--url must look like http://HOST:PORT or https://HOST:PORT".into(),
        ));
    }
    Ok(base)
}

fn authorization_header(token: Option<&str>) -> Result<Option<HeaderValue>, Failure> {
    // A token that was read from a file may have a byte-order mark and a newline.
    let token = token
        .unwrap_or_default()
        .trim_start_matches('\u{feff}')
        .trim();
    if token.is_empty() {
        return Ok(None);
    }
    HeaderValue::try_from(format!("Bearer {token}"))
        .map(Some)
        .map_err(|_| Failure::Usage("--token holds a control character".into()))
}

/// Trusts the certificates in `ca_pem`, or else the system's.
fn connector(base: &str, ca_pem: Option<&[u8]>) -> Result<HttpsConnector<HttpConnector>, Failure> {
    let mut tcp = HttpConnector::new();
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    tcp.set_keepalive(Some(RESPONSE_TIMEOUT));
    tcp.set_nodelay(true);
    tcp.enforce_http(false);

    let tls = trust::client_config(ca_pem, base.starts_with("https"))
        .map_err(|cause| Failure::Usage(format!("--ca-file: {cause}")))?;
    Ok(HttpsConnector::from((tcp, tls)))
}

/// Makes any bytes safe in a path or a query.
pub(super) fn escape(bytes: &(impl AsRef<[u8]> + ?Sized)) -> PercentEncode<'_> {
    percent_encode(bytes.as_ref(), NON_ALPHANUMERIC)
}
