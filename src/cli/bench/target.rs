//! The cluster under load, over either protocol.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;

use super::args::{Args, Protocol};
use super::http::{Connection, Endpoint};
use super::session::{Outcome, REQUEST_TIMEOUT, Session, timed_out};
use super::workload::{Mix, Operation};
use crate::cli::failure::Failure;
use crate::cli::remote::{Remote, escape};
use crate::ring::DEFAULT_REGION;
use crate::{Client, Condition, Error, Options};

pub(super) enum Target {
    Http(Vec<Arc<Endpoint>>),
    Quic(Native),
}

pub(super) enum AnySession {
    Http(Connection),
    Quic(Native),
}

#[derive(Clone)]
pub(super) struct Native {
    client: Client,
    prefix: Arc<str>,
    mix: Mix,
}

impl Target {
    /// Tries one read, so that a wrong address, token or namespace is one error and not thousands.
    pub async fn find(args: &Args) -> Result<Self, Failure> {
        let ca_pem = args.remote.ca_pem()?;
        let remotes = args
            .remote
            .url
            .split(',')
            .map(|url| Remote::new(url, args.remote.token.as_deref(), ca_pem.as_deref()));
        let remotes = remotes.collect::<Result<Vec<_>, _>>()?;
        let target = match args.protocol {
            Protocol::Http => Self::http(args, &remotes)?,
            Protocol::Quic => Self::quic(args, &remotes[0]).await?,
        };
        for worker in 0..remotes.len() {
            let mut session = target.open(worker).await?;
            let read = session.execute(Operation {
                key: 0,
                value: None,
            });
            timeout(REQUEST_TIMEOUT, read)
                .await
                .map_err(|_| timed_out())??;
        }
        Ok(target)
    }

    pub async fn open(&self, worker: usize) -> Result<AnySession, Error> {
        match self {
            Self::Http(endpoints) => {
                let opening = timeout(
                    REQUEST_TIMEOUT,
                    Connection::open(endpoints[worker % endpoints.len()].clone()),
                );
                Ok(AnySession::Http(opening.await.map_err(|_| timed_out())??))
            }
            Self::Quic(native) => Ok(AnySession::Quic(native.clone())),
        }
    }

    fn http(args: &Args, remotes: &[Remote]) -> Result<Self, Failure> {
        if args.remote.url.contains("https://") {
            return Err(Failure::Usage(
                "the generator speaks no TLS over TCP; use --protocol quic".into(),
            ));
        }
        // Each worker needs a descriptor. If the limit stays too low, connecting reports that.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: files.maximum,
                ..files
            },
        );

        let path = format!(
            "/v1/kv/{}/{}",
            escape(args.remote.namespace()),
            escape(&args.prefix)
        );
        let endpoints = remotes.iter().map(|remote| {
            let template = remote.request(http::Method::GET, &path).body(());
            let template =
                template.map_err(|cause| Failure::Usage(format!("cannot send that: {cause}")))?;
            Ok(Arc::new(Endpoint::new(
                &template,
                args.workload,
                args.r,
                args.w,
            )))
        });
        endpoints.collect::<Result<_, _>>().map(Self::Http)
    }

    async fn quic(args: &Args, remote: &Remote) -> Result<Self, Failure> {
        let ca_pem = args.remote.ca_pem()?.ok_or_else(|| {
            Failure::Usage(
                "--protocol quic needs --ca-file: ca.pem from any node's data directory".into(),
            )
        })?;
        let status = remote.status().await?;
        let asked = status.nodes.iter().find(|node| node.name == status.node);
        let region = asked.and_then(|node| node.region.clone());
        let addresses = status.nodes.into_iter().map(|node| node.address);
        let mut builder =
            Client::builder(addresses, ca_pem).region(region.unwrap_or(DEFAULT_REGION.into()));
        if let Some(token) = &args.remote.token {
            builder = builder.token(token);
        }
        let options = Options::default().with_quorums(args.r, args.w);
        let client = builder
            .connect()
            .await?
            .namespace(args.remote.namespace())
            .with_options(options);
        Ok(Self::Quic(Native {
            client,
            prefix: args.prefix.as_str().into(),
            mix: args.workload,
        }))
    }
}

impl Session for AnySession {
    async fn execute(&mut self, operation: Operation) -> Result<Outcome, Error> {
        match self {
            Self::Http(connection) => connection.execute(operation).await,
            Self::Quic(native) => native.execute(operation).await,
        }
    }
}

impl Session for Native {
    async fn execute(&mut self, Operation { key, value }: Operation) -> Result<Outcome, Error> {
        let key = format!("{}{key}", self.prefix);
        if let Some(value) = value {
            match self.mix {
                Mix::Create => {
                    self.client.put_if(key, value, Condition::Absent).await?;
                }
                Mix::Add => {
                    self.client.add(key, 1, None).await?;
                }
                _ => {
                    self.client.put(key, value, None).await?;
                }
            }
            return Ok(Outcome::Done);
        }
        Ok(match self.client.get(key).await?.entries.len() {
            0 => Outcome::Missing,
            1 => Outcome::Done,
            _ => Outcome::Siblings,
        })
    }
}
