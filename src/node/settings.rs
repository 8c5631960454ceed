//! How a program sets up a node of its own.

#![warn(missing_docs)]

use std::fmt;
use std::path::{Path, PathBuf};

use super::NodeError;
use super::raw_settings::{RawSettings, read_text};

/// How to start a [`Node`](super::Node). The settings are checked when it starts.
///
/// The defaults are those of `ringkv serve`, except that HTTP is off until it is given an address.
#[derive(Clone, Default)]
#[must_use]
pub struct Settings {
    pub(crate) raw: RawSettings,
    /// Takes the place of `secret_file`.
    pub(crate) secret: Option<String>,
}

impl Settings {
    /// A node that keeps its data in this directory.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            raw: RawSettings {
                data_dir: Some(data_dir.into()),
                ..RawSettings::default()
            },
            secret: None,
        }
    }

    /// Reads the file that `ringkv serve --config` takes, which can hold every setting.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, NodeError> {
        let path = path.as_ref();
        let invalid =
            |cause: String| NodeError::setting(format!("config file {}: {cause}", path.display()));
        let text = read_text(path).map_err(|error| invalid(error.to_string()))?;
        let raw = RawSettings::from_toml(&text).map_err(invalid)?;
        Ok(Self { raw, secret: None })
    }

    /// The node's name, unique in its cluster.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.raw.name = Some(name.into());
        self
    }

    /// The node's region, which never changes once it is a member.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.raw.region = Some(region.into());
        self
    }

    /// Serves HTTP on this `host:port`. Port 0 picks a free one.
    pub fn http(mut self, address: impl Into<String>) -> Self {
        self.raw.http = Some(address.into());
        self
    }

    /// Serves the Redis protocol on this `host:port`. Port 0 picks a free one.
    pub fn resp(mut self, address: impl Into<String>) -> Self {
        self.raw.resp = Some(address.into());
        self
    }

    /// Serves Memcached's protocols on this `host:port`. Port 0 picks a free one.
    pub fn memcached(mut self, address: impl Into<String>) -> Self {
        self.raw.memcached = Some(address.into());
        self
    }

    /// Listens for peers and native clients on this UDP `host:port`. Port 0 picks a free one.
    pub fn quic(mut self, address: impl Into<String>) -> Self {
        self.raw.quic = Some(address.into());
        self
    }

    /// The `host:port` at which peers reach this node, if it is not the one that it listens on.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.raw.advertise = Some(address.into());
        self
    }

    /// Joins the cluster of the peers at these QUIC addresses, in place of founding one.
    pub fn join(mut self, seeds: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.raw.join = Some(seeds.into_iter().map(Into::into).collect());
        self
    }

    /// The cluster secret, of 32 characters or more.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        self.secret = Some(secret.into());
        self
    }
}

/// Leaves out the secret.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.raw.fmt(f)
    }
}
