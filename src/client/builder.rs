//! Connecting to a cluster.

use std::fmt;

use super::cluster::Cluster;
use super::handle::{Client, Destination};
use crate::Error;

/// The settings with which a [`Client`] connects.
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    seeds: Vec<String>,
    ca_pem: Vec<u8>,
    token: Option<String>,
    region: Option<String>,
}

impl Client {
    /// Connects without a token. See [`Client::builder`].
    pub async fn connect(
        seeds: impl IntoIterator<Item = impl Into<String>>,
        ca_pem: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        Self::builder(seeds, ca_pem).connect().await
    }

    /// Begins to set up a client.
    ///
    /// `seeds` are the QUIC addresses of some nodes, as `host:port`. `ca_pem` is the content of
    /// `ca.pem` in any node's data directory, by which the client knows that it has the right
    /// cluster.
    pub fn builder(
        seeds: impl IntoIterator<Item = impl Into<String>>,
        ca_pem: impl AsRef<[u8]>,
    ) -> ClientBuilder {
        let seeds = seeds.into_iter().map(Into::into).collect();
        ClientBuilder {
            seeds,
            ca_pem: ca_pem.as_ref().to_vec(),
            token: None,
            region: None,
        }
    }
}

impl ClientBuilder {
    /// Logs in with a token or the cluster secret. Only a node on loopback, in a cluster with no
    /// tokens, needs neither.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self {
            token: Some(token.into()),
            ..self
        }
    }

    /// The region whose nodes are asked while any can be reached. By default it is that of the seed which
    /// answers first. If the cluster has no such region, the client goes by that default too.
    pub fn region(self, region: impl Into<String>) -> Self {
        Self {
            region: Some(region.into()),
            ..self
        }
    }

    /// Learns the ring from the first seed that answers, or fails within a few seconds.
    ///
    /// The connections run on the current tokio runtime until the last clone of the client is
    /// dropped.
    pub async fn connect(self) -> Result<Client, Error> {
        let cluster = Cluster::connect(&self.seeds, &self.ca_pem, self.token, self.region).await?;
        Ok(Client::new(Destination::Cluster(cluster)))
    }
}

/// Leaves out the token.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("seeds", &self.seeds)
            .finish_non_exhaustive()
    }
}
