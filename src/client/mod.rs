//! The Rust client.

mod batch;
mod cluster;
mod collections;
mod conditional;
mod lock;
mod member;
mod namespaces;
mod routes;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

pub use batch::{Answer, Batch};
pub use collections::{Counter, Map, Set};
pub use conditional::Committed;
pub use lock::Lock;

use self::cluster::Cluster;
use crate::api::Service;
use crate::protocol::{DEFAULT_NAMESPACE, KeyOp, KeyRequest, Request, Response};
use crate::{Context, Entry, Error, Options, Page, Read, Selection, Ttl, Value, Written};

/// A handle on a cluster: over QUIC, or on a node in this process.
///
/// Over QUIC it learns the ring, sends each request straight to a replica of its key, and turns to
/// another when that one is dead or frozen. It never resends a write that may have been applied: such
/// a write fails with [`Applied::Unknown`](crate::Applied::Unknown).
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
    backend: Backend,
    namespace: Arc<str>,
    options: Options,
}

/// The settings with which a [`Client`] connects.
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    seeds: Vec<String>,
    ca_pem: Vec<u8>,
    token: Option<String>,
}

#[derive(Clone)]
enum Backend {
    Remote(Arc<Cluster>),
    Local(Arc<dyn Service>),
}

impl Client {
    /// Connects without a token. See [`Client::builder`].
    pub async fn connect(
        seeds: impl IntoIterator<Item = impl Into<String>>,
        ca_pem: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        Self::builder(seeds, ca_pem).connect().await
    }

    /// `seeds` are the QUIC addresses of some nodes, as `host:port`. `ca_pem` is the content of
    /// `ca.pem` in any node's data directory, by which the client knows that it has the right cluster.
    pub fn builder(
        seeds: impl IntoIterator<Item = impl Into<String>>,
        ca_pem: impl AsRef<[u8]>,
    ) -> ClientBuilder {
        let seeds = seeds.into_iter().map(Into::into).collect();
        ClientBuilder {
            seeds,
            ca_pem: ca_pem.as_ref().to_vec(),
            token: None,
        }
    }

    /// A handle on another namespace than `default`.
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

    /// A handle whose writes expire after this time, in place of the namespace's.
    #[must_use]
    pub fn with_ttl(&self, ttl: impl Into<Ttl>) -> Self {
        self.with_options(Options {
            ttl: Some(ttl.into()),
            ..self.options.clone()
        })
    }

    /// Reads every version of the key. There is none if the key is absent.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Read, Error> {
        self.on_key(key.as_ref(), None, KeyOp::Get).await
    }

    /// Reads only these bytes of each version, or as many of them as it has.
    pub async fn get_range(&self, key: impl AsRef<[u8]>, range: Range<u64>) -> Result<Read, Error> {
        let op = KeyOp::GetPart {
            offset: range.start,
            length: range.end.saturating_sub(range.start),
        };
        self.on_key(key.as_ref(), None, op).await
    }

    /// Reads the version that was the newest at that time, in a namespace that keeps history.
    pub async fn get_at(&self, key: impl AsRef<[u8]>, time: SystemTime) -> Result<Read, Error> {
        self.on_key(key.as_ref(), None, KeyOp::GetAt { time }).await
    }

    /// Lists the versions that the namespace keeps, newest first. Only `limit` and `cursor` count.
    pub async fn history(
        &self,
        key: impl AsRef<[u8]>,
        selection: &Selection,
    ) -> Result<Page, Error> {
        self.on_key(
            key.as_ref(),
            None,
            KeyOp::History {
                selection: selection.clone(),
            },
        )
        .await
    }

    /// Gives the value a new expiry. It never creates the key, and loses to a racing delete.
    pub async fn touch(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<Ttl>,
    ) -> Result<Written, Error> {
        self.on_key(key.as_ref(), None, KeyOp::Touch { ttl: ttl.into() })
            .await
    }

    /// Lists one page of the namespace's keys, in byte order.
    pub async fn scan(&self, selection: &Selection) -> Result<Page, Error> {
        let (namespace, options) = self.scope();
        self.ask(Request::Scan {
            namespace,
            selection: selection.clone(),
            options,
        })
        .await
    }

    /// Replaces the versions that `context` saw, or without one whatever a read would return.
    pub async fn put(
        &self,
        key: impl AsRef<[u8]>,
        value: impl Into<Value>,
        context: Option<Context>,
    ) -> Result<Written, Error> {
        self.on_key(
            key.as_ref(),
            None,
            KeyOp::Put {
                value: value.into(),
                context,
            },
        )
        .await
    }

    /// Removes the versions that `context` saw, or without one whatever a read would return.
    pub async fn delete(
        &self,
        key: impl AsRef<[u8]>,
        context: Option<Context>,
    ) -> Result<Written, Error> {
        self.on_key(key.as_ref(), None, KeyOp::Delete { context })
            .await
    }

    /// Reads the key, and replaces the versions that it read with what `merge` makes of them.
    ///
    /// This is no transaction. A write that comes in between is kept as a sibling, which the next
    /// update is given. So `merge` should combine its entries, as by a union, and not pick one.
    ///
    /// ```no_run
    /// # async fn example(client: ringkv::Client) -> Result<(), ringkv::Error> {
    /// use std::collections::BTreeSet;
    ///
    /// client.update("cart/17", |siblings| {
    ///     let carts = siblings.iter().map(|entry| entry.value.bytes.split(|&byte| byte == b'\n'));
    ///     let items: BTreeSet<&[u8]> = carts.flatten().chain([&b"milk"[..]]).collect();
    ///     Vec::from_iter(items).join(&b'\n')
    /// }).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn update<V: Into<Value>>(
        &self,
        key: impl AsRef<[u8]>,
        merge: impl FnOnce(&[Entry]) -> V,
    ) -> Result<Written, Error> {
        let read = self.get(key.as_ref()).await?;
        let value = merge(&read.entries).into();
        self.put(key.as_ref(), value, Some(read.context)).await
    }

    pub(crate) fn local(service: Arc<dyn Service>) -> Self {
        Self::over(Backend::Local(service))
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Response, Error> {
        match &self.backend {
            Backend::Remote(cluster) => cluster.call(&request).await,
            Backend::Local(service) => service.call(request).await,
        }
    }

    fn over(backend: Backend) -> Self {
        Self {
            backend,
            namespace: DEFAULT_NAMESPACE.into(),
            options: Options::default(),
        }
    }

    pub(crate) async fn ask<T: TryFrom<Response, Error = Error>>(
        &self,
        request: Request,
    ) -> Result<T, Error> {
        self.call(request).await?.try_into()
    }

    pub(crate) async fn on_key<T>(
        &self,
        key: &[u8],
        field: Option<&[u8]>,
        op: KeyOp,
    ) -> Result<T, Error>
    where
        T: TryFrom<Response, Error = Error>,
    {
        let ((namespace, options), key) = (self.scope(), Bytes::copy_from_slice(key));
        self.ask(Request::Key(KeyRequest {
            namespace,
            key,
            field: field.map(Bytes::copy_from_slice),
            op,
            options,
        }))
        .await
    }

    pub(crate) fn scope(&self) -> (String, Options) {
        (String::from(&*self.namespace), self.options.clone())
    }
}

impl ClientBuilder {
    /// A token or the cluster secret. Only a node on loopback, in a cluster with no tokens, needs neither.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self {
            token: Some(token.into()),
            ..self
        }
    }

    /// Learns the ring from the first seed that answers, or fails within a few seconds.
    ///
    /// The connections run on the current tokio runtime until the last clone of the client is dropped.
    pub async fn connect(self) -> Result<Client, Error> {
        Ok(Client::over(Backend::Remote(Cluster::connect(self).await?)))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut client = f.debug_struct("Client");
        client
            .field("namespace", &self.namespace)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("seeds", &self.seeds)
            .finish_non_exhaustive()
    }
}
