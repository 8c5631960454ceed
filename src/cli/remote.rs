//! The node that a client command talks to.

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
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, percent_encode};
use rustls::{ClientConfig, RootCertStore};
use serde::de::DeserializeOwned;

use super::Failure;
use crate::api::http::wire::Problem;
use crate::client::Backend;
use crate::protocol::{ClusterStatus, DEFAULT_NAMESPACE};
use crate::quic::frame;
use crate::quic::tls::{provider, roots};
use crate::{Applied, Code, Error};

/// How long a node gets to answer, beyond the deadline that it was given.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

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
    /// With no slash at its end.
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
        let url = url.trim();
        let base = if url.contains("://") {
            url.to_owned()
        } else {
            format!("http://{url}")
        };
        let is_plain = |uri: Uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && !base.contains(['?', '#', '@'])
        };
        if !base.parse().is_ok_and(is_plain) {
            return Err(Failure::Usage(
                "--url must look like http://HOST:PORT or https://HOST:PORT".into(),
            ));
        }
        let token = token
            .map(|token| token.trim_start_matches('\u{feff}').trim())
            .filter(|token| !token.is_empty());
        let authorization = token
            .map(|token| HeaderValue::try_from(format!("Bearer {token}")))
            .transpose();
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(Duration::from_secs(10)));
        connector.set_keepalive(Some(PATIENCE));
        connector.set_nodelay(true);
        connector.enforce_http(false);
        let mut roots = ca_pem
            .map_or(Ok(RootCertStore::empty()), roots)
            .map_err(|cause| Failure::Usage(format!("--ca-file: {cause}")))?;
        if roots.is_empty() && base.starts_with("https") {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let tls = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has both versions");
        let connector = HttpsConnector::from((
            connector,
            tls.with_root_certificates(roots).with_no_client_auth(),
        ));
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            base: base.trim_end_matches('/').into(),
            authorization: authorization
                .map_err(|_| Failure::Usage("--token holds a control character".into()))?,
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

    /// Gives whatever the node answers.
    pub(super) async fn send(
        &self,
        request: Builder,
        body: Bytes,
        patience: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let request = request.body(Full::new(body));
        let request = request
            .map_err(|cause| Error::new(Code::BadRequest, format!("cannot send that: {cause}")))?;
        let applied = if request.method().is_safe() {
            Applied::No
        } else {
            Applied::Unknown
        };
        let lost = |cause: String| Error {
            applied,
            ..Error::new(
                Code::Unavailable,
                format!("no answer from {}: {cause}", self.base),
            )
        };
        let exchange = async {
            let response = self.client.request(request).await.map_err(|error| {
                let cause = std::iter::successors(error.source(), |&cause| cause.source())
                    .last()
                    .unwrap_or(&error);
                if error.is_connect() {
                    return Error::new(
                        Code::Unavailable,
                        format!("cannot reach {}: {cause}", self.base),
                    );
                }
                lost(cause.to_string())
            })?;
            let (head, body) = response.into_parts();
            let body = body
                .collect()
                .await
                .map_err(|cause| lost(cause.to_string()))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::time::timeout(patience, exchange)
            .await
            .map_err(|_| lost(format!("waited {patience:?}")))?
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
        let response = self
            .send(self.request(method, target), body, patience)
            .await?;
        let json = if response.status() == StatusCode::NO_CONTENT {
            &b"null"[..]
        } else {
            response.body()
        };
        let parsed = response
            .status()
            .is_success()
            .then(|| serde_json::from_slice(json).ok());
        parsed.flatten().ok_or_else(|| self.error_in(&response))
    }

    pub(super) async fn status(&self) -> Result<ClusterStatus, Error> {
        self.ask(Method::GET, "/v1/cluster", PATIENCE).await
    }

    /// What an answer other than the expected one says.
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
            Err(_) => Error::new(
                Code::Other,
                format!(
                    "{} answered {}, but not as ringkv does",
                    self.base,
                    response.status()
                ),
            ),
        }
    }
}

impl Backend for Remote {
    fn call(
        &self,
        request: crate::protocol::Request,
    ) -> BoxFuture<'_, Result<crate::protocol::Response, Error>> {
        Box::pin(async move {
            let body = rmp_serde::to_vec_named(&request).expect("our own types encode into memory");
            let unchanged = |error: Error| {
                if request.is_write() {
                    error
                } else {
                    Error::new(error.code, error.detail)
                }
            };
            let response = self
                .send(
                    self.request(Method::POST, "/v1/native"),
                    body.into(),
                    4 * PATIENCE,
                )
                .await
                .map_err(unchanged)?;
            let answer = response
                .status()
                .is_success()
                .then(|| frame::decode(response.body()).ok());
            answer
                .flatten()
                .ok_or_else(|| unchanged(self.error_in(&response)))
        })
    }
}

/// Makes any bytes safe in a path or a query.
pub(super) fn escape(bytes: &(impl AsRef<[u8]> + ?Sized)) -> PercentEncode<'_> {
    percent_encode(bytes.as_ref(), NON_ALPHANUMERIC)
}
