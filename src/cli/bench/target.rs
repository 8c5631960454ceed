//! The cluster under load, over either protocol.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;

use super::Args;
use super::driver::{Answer, PATIENCE, Session, silence};
use super::http::{Connection, Site};
use super::workload::{Mix, Operation};
use crate::cli::Failure;
use crate::cli::remote::{Remote, escape};
use crate::{Client, Condition, Error, Options};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Protocol {
    /// HTTP/1.1, to the nodes at --url
    Http,
    /// The native client, straight to each key's replicas. It learns their addresses at --url
    Quic,
}

pub(super) enum Target {
    Http(Vec<Arc<Site>>),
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
            timeout(
                PATIENCE,
                session.ask(Operation {
                    key: 0,
                    value: None,
                }),
            )
            .await
            .map_err(|_| silence())??;
        }
        Ok(target)
    }

    pub async fn open(&self, worker: usize) -> Result<AnySession, Error> {
        match self {
            Self::Http(sites) => {
                let opening = timeout(
                    PATIENCE,
                    Connection::open(sites[worker % sites.len()].clone()),
                );
                Ok(AnySession::Http(opening.await.map_err(|_| silence())??))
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
        // If this fails, so does a connection, with the cause.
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
        let sites = remotes.iter().map(|remote| {
            let template = remote.request(http::Method::GET, &path).body(());
            let template =
                template.map_err(|cause| Failure::Usage(format!("cannot send that: {cause}")))?;
            Ok(Arc::new(Site::new(
                &template,
                args.workload,
                args.r,
                args.w,
            )))
        });
        sites.collect::<Result<_, _>>().map(Self::Http)
    }

    async fn quic(args: &Args, remote: &Remote) -> Result<Self, Failure> {
        let mut builder = {
            let ca_pem = args.remote.ca_pem()?.ok_or_else(|| {
                Failure::Usage(
                    "--protocol quic needs --ca-file: ca.pem from any node's data directory".into(),
                )
            })?;
            Client::builder(
                remote
                    .status()
                    .await?
                    .nodes
                    .into_iter()
                    .map(|node| node.address),
                ca_pem,
            )
        };
        if let Some(token) = &args.remote.token {
            builder = builder.token(token);
        }
        let options = Options {
            r: args.r,
            w: args.w,
            ..Options::default()
        };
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
    async fn ask(&mut self, operation: Operation) -> Result<Answer, Error> {
        match self {
            Self::Http(connection) => connection.ask(operation).await,
            Self::Quic(native) => native.ask(operation).await,
        }
    }
}

impl Session for Native {
    async fn ask(&mut self, Operation { key, value }: Operation) -> Result<Answer, Error> {
        let key = format!("{}{key}", self.prefix);
        if let Some(value) = value {
            return match self.mix {
                Mix::Create => self
                    .client
                    .put_if(key, value, Condition::Absent)
                    .await
                    .map(|_| Answer::Done),
                Mix::Add => self.client.add(key, 1, None).await.map(|_| Answer::Done),
                _ => self
                    .client
                    .put(key, value, None)
                    .await
                    .map(|_| Answer::Done),
            };
        }
        Ok(match self.client.get(key).await?.entries.len() {
            0 => Answer::Missing,
            1 => Answer::Done,
            _ => Answer::Siblings,
        })
    }
}
