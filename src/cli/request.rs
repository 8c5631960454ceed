//! Builds and sends one HTTP request about data.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::Failure;
use super::output::say;
use super::remote::{RESPONSE_TIMEOUT, Remote, RemoteArgs, escape};
use crate::api::http::wire;
use crate::client::new_idempotency_key;
use crate::protocol::{MAX_KEY, QuorumSetting};
use crate::{Applied, Client, Code, Error, Options};

const MAX_RESENDS: usize = 3;
const RESEND_PAUSE: Duration = Duration::from_millis(500);

/// The flags of every command about data.
#[derive(clap::Args)]
#[command(next_help_heading = "Quorums")]
pub(super) struct RequestArgs {
    /// Replicas that must answer a read: one, quorum, all, a number, local_quorum or each_quorum
    #[arg(short, long, global = true, value_name = "QUORUM")]
    r: Option<QuorumSetting>,

    /// Replicas that must have a write on disk
    #[arg(short, long, global = true, value_name = "QUORUM")]
    w: Option<QuorumSetting>,

    /// Let fallback nodes take the place of replicas that are down
    #[arg(long, global = true)]
    sloppy: bool,

    /// The deadline of a request [default: 5s]
    #[arg(long, global = true, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    /// For ten minutes, a repeat of the write with this key gets the first answer [default: a random one for
    /// conditional writes and transactions]
    #[arg(long, global = true, value_name = "KEY")]
    idempotency_key: Option<String>,

    #[command(flatten)]
    remote: RemoteArgs,
}

/// A request without its method and body.
#[derive(Clone)]
pub(super) struct DataRequest {
    remote: Remote,
    /// The path and the query.
    target: String,
    headers: Vec<(HeaderName, HeaderValue)>,
    response_timeout: Duration,
    idempotency_key: Option<String>,
    /// Whether a write gets an idempotency key unasked.
    is_applied_once: bool,
}

impl RequestArgs {
    /// Whether `--json` was given.
    pub fn json(&self) -> bool {
        self.remote.json
    }

    /// The typed API, with these flags.
    pub fn client(&self) -> Result<Client, Failure> {
        self.client_with(None)
    }

    /// The same for one write, which takes `--idempotency-key` too.
    pub fn writing_client(&self) -> Result<Client, Failure> {
        self.client_with(self.idempotency_key.clone())
    }

    fn client_with(&self, idempotency_key: Option<String>) -> Result<Client, Failure> {
        let options = Options {
            sloppy: self.sloppy.then_some(true),
            timeout: self.timeout,
            idempotency_key,
            ..Options::default()
        };
        let client = self
            .remote
            .remote()?
            .into_client()
            .namespace(self.remote.namespace());
        Ok(client.with_options(options.with_quorums(self.r, self.w)))
    }

    /// Starts a request to `/v1/{route}/{namespace}`, followed by the names, with these flags.
    pub fn request_to(&self, route: &str, names: &[&OsStr]) -> Result<DataRequest, Failure> {
        let mut target = format!("/v1/{route}/{}", escape(self.remote.namespace()));
        for name in names {
            if name.len() > MAX_KEY {
                let detail = format!("a key or field is over the limit of {MAX_KEY} bytes");
                return Err(Error::new(Code::TooLarge, detail).into());
            }
            target += &format!("/{}", escape(name.as_bytes()));
        }
        let response_timeout = RESPONSE_TIMEOUT.saturating_add(self.timeout.unwrap_or_default());
        let request = DataRequest {
            remote: self.remote.remote()?,
            target: target + "?",
            headers: Vec::new(),
            response_timeout,
            idempotency_key: self.idempotency_key.clone(),
            is_applied_once: false,
        };
        let timeout = self
            .timeout
            .map(|timeout| format!("{}ns", timeout.as_nanos()));
        Ok(request
            .with("r", self.r)
            .with("w", self.w)
            .flag("sloppy", self.sloppy)
            .with("timeout", timeout))
    }
}

impl DataRequest {
    /// Adds a query parameter, if it has a value.
    pub fn with(self, name: &str, value: Option<impl Display>) -> Self {
        self.with_bytes(name, value.map(|value| value.to_string()))
    }

    pub fn with_bytes(mut self, name: &str, value: Option<impl AsRef<OsStr>>) -> Self {
        if let Some(value) = value {
            self.target += &format!("&{name}={}", escape(value.as_ref().as_bytes()));
        }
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

    /// Lets the node hold the request for so long.
    pub fn waiting(mut self, at_most: Option<Duration>) -> Self {
        self.response_timeout = self
            .response_timeout
            .saturating_add(at_most.unwrap_or_default());
        self.with("wait", at_most.map(|it| format!("{}ns", it.as_nanos())))
    }

    pub fn applied_once(self, is_applied_once: bool) -> Self {
        Self {
            is_applied_once,
            ..self
        }
    }

    /// Returns a success, or a response that describes the key, such as "absent" or "has siblings".
    /// Any other response becomes an error.
    pub async fn send(&self, method: Method, body: Bytes) -> Result<Response<Bytes>, Error> {
        if method.is_safe() {
            return self.exchange(method, body).await;
        }
        if let Some(key) = &self.idempotency_key {
            return self.send_until_known(&method, &body, key).await;
        }
        if self.is_applied_once {
            // A key that nobody asked for must not stop a write which could do without.
            let may_be_for_key = |code| {
                use Code::*;
                matches!(
                    code,
                    BadRequest | Refused | Unsupported | Unavailable | DiskFull
                )
            };
            match self
                .send_until_known(&method, &body, &new_idempotency_key())
                .await
            {
                Err(error) if error.applied == Applied::No && may_be_for_key(error.code) => {}
                outcome => return outcome,
            }
        }
        self.exchange(method, body).await
    }

    /// The key goes in the query, since a node of release 1 refuses that and would ignore the header.
    async fn send_until_known(
        &self,
        method: &Method,
        body: &Bytes,
        key: &str,
    ) -> Result<Response<Bytes>, Error> {
        let request = self.clone().with("idempotency_key", Some(key));
        let mut outcome = request.exchange(method.clone(), body.clone()).await;
        let is_unknown = |error: &Error| error.applied == Applied::Unknown;
        for _ in 0..MAX_RESENDS {
            if !outcome.as_ref().is_err_and(is_unknown) {
                break;
            }
            tokio::time::sleep(RESEND_PAUSE).await;
            let resent = request.exchange(method.clone(), body.clone()).await;
            outcome = resent.map_err(|error| match error.code {
                // Release 1 answers so, and does not know what an earlier process has done.
                Code::BadRequest => error.maybe_applied(),
                _ => error.after_send_in_doubt(),
            });
        }
        if outcome.as_ref().is_err_and(is_unknown) {
            say(format_args!(
                "It is safe to repeat with --idempotency-key {key:?}."
            ));
        }
        outcome
    }

    async fn exchange(&self, method: Method, body: Bytes) -> Result<Response<Bytes>, Error> {
        self.receive(self.open(method, body).await?).await
    }

    /// The first half of a request that is sent once.
    pub async fn open(&self, method: Method, body: Bytes) -> Result<Response<Incoming>, Error> {
        let mut request = self.remote.request(method, &self.target);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        // Allow a second for each 64 KiB, so that a long value can cross a slow link.
        let upload_time = Duration::from_secs(body.len() as u64 >> 16);
        let timeout = self.response_timeout.saturating_add(upload_time);
        self.remote.open(request, body, timeout).await
    }

    /// The second half, which ends as [`Self::send`] does.
    pub async fn receive(&self, response: Response<Incoming>) -> Result<Response<Bytes>, Error> {
        let response = self.remote.receive(response, self.response_timeout).await?;
        let status = response.status();
        let is_json_success = status.is_success() && wire::is_json(response.headers());
        let describes_key = status != StatusCode::PRECONDITION_FAILED
            && response.headers().contains_key(&wire::CONTEXT);
        if is_json_success || describes_key {
            return Ok(response);
        }
        Err(self.remote.error_in(&response))
    }

    pub async fn get<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.parse(&self.send(Method::GET, Bytes::new()).await?)
    }

    pub async fn post<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<T, Failure> {
        self.parse(&self.send(Method::POST, wire::to_json(body).into()).await?)
    }

    pub async fn patch(&self, body: &impl Serialize) -> Result<Response<Bytes>, Failure> {
        Ok(self.send(Method::PATCH, wire::to_json(body).into()).await?)
    }

    pub fn parse<T: DeserializeOwned>(&self, response: &Response<Bytes>) -> Result<T, Failure> {
        serde_json::from_slice(response.body()).map_err(|_| self.remote.error_in(response).into())
    }
}
