//! `Client` itself: a namespace, default options, and where its requests go.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::backend::Backend;
use super::cluster::Cluster;
use crate::protocol::{DEFAULT_NAMESPACE, KeyOp, KeyRequest, MAX_VALUE, Request, Response};
use crate::{Error, Options, Ttl, Value};

/// A handle on a cluster: over QUIC, or on a node in this process.
///
/// Over QUIC it learns the ring, sends each request straight to a replica of its key, and turns to
/// another when that one is dead or frozen. It resends a write that may have been applied only if that is
/// conditional or has an idempotency key, and is then applied once. Any other fails with [`Applied::Unknown`](crate::Applied::Unknown).
///
/// Clones are cheap and share their connections, which carry any number of requests at once.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let ca = std::fs::read("data/ca.pem")?;
/// let client = ringkv::Client::connect(["127.0.0.1:7400"], ca).await?;
///
/// client.put("greeting", "hello", None).await?;
/// let read = client.get("greeting").await?;
/// assert_eq!(read.entries[0].value.bytes, "hello");
/// client.delete("greeting", Some(read.context)).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client {
    destination: Destination,
    namespace: Arc<str>,
    options: Options,
    /// Whether it leaves large values unfetched.
    keeps_manifests: bool,
}

#[derive(Clone)]
pub(super) enum Destination {
    Cluster(Arc<Cluster>),
    Backend(Arc<dyn Backend>),
}

impl Client {
    /// A handle on this namespace. A new client uses `default`.
    #[must_use]
    pub fn namespace(&self, name: &str) -> Self {
        Self {
            namespace: name.into(),
            ..self.clone()
        }
    }

    /// A handle whose requests have these options. It is cheap enough to make for one call.
    #[must_use]
    pub fn with_options(&self, options: Options) -> Self {
        Self {
            options,
            ..self.clone()
        }
    }

    /// A handle whose writes expire after this time, in place of the namespace's TTL.
    #[must_use]
    pub fn with_ttl(&self, ttl: impl Into<Ttl>) -> Self {
        self.with_options(Options {
            ttl: Some(ttl.into()),
            ..self.options.clone()
        })
    }

    /// A client that hands its requests to `backend`.
    #[cfg(feature = "server")]
    pub(crate) fn local(backend: Arc<dyn Backend>) -> Self {
        Self::new(Destination::Backend(backend))
    }

    /// The same namespace and options, for requests that go elsewhere.
    pub(super) fn redirected(&self, destination: Destination) -> Self {
        Self {
            destination,
            ..self.clone()
        }
    }

    pub(super) fn new(destination: Destination) -> Self {
        Self {
            destination,
            namespace: DEFAULT_NAMESPACE.into(),
            options: Options::default(),
            keeps_manifests: false,
        }
    }

    /// For a caller that streams large values itself.
    pub(crate) fn keeping_manifests(&self) -> Self {
        Self {
            keeps_manifests: true,
            ..self.clone()
        }
    }

    /// Without the options that are meant for the put of a large value, and not for each of its chunks.
    pub(super) fn for_chunks(&self) -> Self {
        self.with_options(Options {
            ttl: None,
            idempotency_key: None,
            ..self.options.clone()
        })
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Response, Error> {
        match &self.destination {
            Destination::Cluster(cluster) => cluster.call(request).await,
            Destination::Backend(backend) => backend.call(request).await,
        }
    }

    /// Sends a request whose response holds a `T`, and fetches the large values in it.
    pub(crate) async fn ask<T: TryFrom<Response, Error = Error>>(
        &self,
        request: Request,
    ) -> Result<T, Error> {
        let range = match request {
            Request::Key(KeyRequest {
                op: KeyOp::GetPart { offset, length },
                ..
            }) => offset..offset.saturating_add(length),
            _ => 0..u64::MAX,
        };
        let mut response = self.call(request).await?;
        if !self.keeps_manifests && !response.large_values_mut().is_empty() {
            Box::pin(self.fetch_large_values(&mut response, range)).await?;
        }
        response.try_into()
    }

    /// Sends an operation on a key, or on a field of its map, with this handle's namespace and
    /// options.
    pub(crate) async fn on_key<T: TryFrom<Response, Error = Error>>(
        &self,
        key: &[u8],
        field: Option<&[u8]>,
        op: KeyOp,
    ) -> Result<T, Error> {
        self.ask(self.key_request(key, field, op)).await
    }

    /// As [`Self::on_key`] for what `op` makes of a value of any size.
    pub(super) async fn write_value<T: TryFrom<Response, Error = Error>>(
        &self,
        key: &[u8],
        value: Value,
        op: impl FnOnce(Value) -> KeyOp,
    ) -> Result<T, Error> {
        if value.bytes.len() > MAX_VALUE {
            return Box::pin(self.put_in_chunks(key, value, op))
                .await?
                .try_into();
        }
        self.on_key(key, None, op(value)).await
    }

    pub(super) fn key_request(&self, key: &[u8], field: Option<&[u8]>, op: KeyOp) -> Request {
        let (namespace, options) = self.scope();
        Request::Key(KeyRequest {
            namespace,
            key: Bytes::copy_from_slice(key),
            field: field.map(Bytes::copy_from_slice),
            op,
            options,
        })
    }

    /// The namespace and the options that this handle's requests carry.
    pub(crate) fn scope(&self) -> (String, Options) {
        (String::from(&*self.namespace), self.options.clone())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Client")
            .field("namespace", &self.namespace)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
