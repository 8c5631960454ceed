//! What a node can be told. One list serves for flags, variables and the TOML file.

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use serde::Deserialize;

use super::{Formation, NodeError, Profile, Tuning};
use crate::storage::EngineKind;
use crate::transport::dialable;

/// For HTTP over TCP, and for QUIC over UDP.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";

/// Every setting, as given. The comments are the text of `ringkv serve --help`.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Values {
    /// This node's name, unique in the cluster [default: the stored one, or one made from its id]
    #[arg(long, env = "RINGKV_NAME")]
    pub name: Option<String>,

    /// Where the node keeps its data and identity [default: ringkv-data]
    #[arg(long, env = "RINGKV_DATA_DIR", value_name = "DIR")]
    #[serde(alias = "data_dir")]
    pub data_dir: Option<PathBuf>,

    /// Its rack or availability zone. A key's replicas go to different zones where they can
    #[arg(long, env = "RINGKV_ZONE")]
    pub zone: Option<String>,

    /// Its share of the data, relative to the other nodes [default: 1]
    #[arg(long, env = "RINGKV_WEIGHT")]
    pub weight: Option<u32>,

    /// The TCP address for HTTP/1.1 and HTTP/2 [default: 127.0.0.1:7400]
    #[arg(long, env = "RINGKV_HTTP", value_name = "ADDR")]
    pub http: Option<String>,

    /// The UDP address for peers and QUIC clients [default: 127.0.0.1:7400]
    #[arg(long, env = "RINGKV_QUIC", value_name = "ADDR")]
    pub quic: Option<String>,

    /// The TCP address for the Redis protocol [default: off]
    #[arg(long, env = "RINGKV_RESP", value_name = "ADDR")]
    pub resp: Option<String>,

    /// Where peers reach this node [default: the QUIC address]
    #[arg(long, env = "RINGKV_ADVERTISE", value_name = "HOST:PORT")]
    pub advertise: Option<String>,

    /// QUIC addresses of the cluster to join. Without any, an empty node founds a cluster
    #[arg(
        long,
        env = "RINGKV_JOIN",
        value_name = "HOST:PORT,...",
        value_delimiter = ','
    )]
    pub join: Option<Vec<String>>,

    /// Found a cluster once --join leads to this many empty nodes and to no cluster
    #[arg(long, env = "RINGKV_BOOTSTRAP_EXPECT", value_name = "N")]
    #[serde(alias = "bootstrap_expect")]
    pub bootstrap_expect: Option<usize>,

    /// Take over the partitions of this dead member
    #[arg(long, env = "RINGKV_REPLACE", value_name = "NAME")]
    pub replace: Option<String>,

    /// The parts that a new cluster cuts its ring into. More balance better [default: 1024]
    #[arg(long, env = "RINGKV_PARTITIONS", value_name = "N")]
    pub partitions: Option<u32>,

    /// The copies that a new cluster keeps of each key [default: 3]
    #[arg(long, env = "RINGKV_REPLICAS", value_name = "N")]
    pub replicas: Option<u8>,

    /// A file that holds the cluster secret; RINGKV_SECRET may hold the secret itself
    /// [default: the stored one, or for a founder a new one]
    #[arg(long, env = "RINGKV_SECRET_FILE", value_name = "FILE")]
    #[serde(alias = "secret_file")]
    pub secret_file: Option<PathBuf>,

    /// A certificate chain in PEM. With it, HTTP and the Redis protocol are served over TLS alone
    #[arg(long, env = "RINGKV_TLS_CERT", value_name = "FILE")]
    #[serde(alias = "tls_cert")]
    pub tls_cert: Option<PathBuf>,

    /// Its private key in PEM, with no passphrase
    #[arg(long, env = "RINGKV_TLS_KEY", value_name = "FILE")]
    #[serde(alias = "tls_key")]
    pub tls_key: Option<PathBuf>,

    /// Serve everyone who can reach a listener, as long as the cluster has no token
    #[arg(long, env = "RINGKV_ALLOW_ANONYMOUS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(alias = "allow_anonymous")]
    pub allow_anonymous: Option<bool>,

    /// The storage engine [default: that of the data directory, or sled]
    #[arg(long, env = "RINGKV_ENGINE", value_name = "sled|fjall")]
    pub engine: Option<EngineKind>,

    /// Memory for the engine's cache. More spares reads from the disk [default: 256MiB]
    #[arg(long, env = "RINGKV_CACHE_SIZE", value_name = "SIZE")]
    #[serde(alias = "cache_size")]
    pub cache_size: Option<ByteSize>,

    /// Bytes per second pulled in transfers and repair. More ends a ring change sooner, and leaves
    /// less for requests [default: 64MiB]
    #[arg(long, env = "RINGKV_TRANSFER_RATE", value_name = "SIZE")]
    #[serde(alias = "transfer_rate")]
    pub transfer_rate: Option<ByteSize>,

    /// Threads that serve requests. One spends the least CPU on each [default: half the cores]
    #[arg(long, env = "RINGKV_THREADS", value_name = "N")]
    pub threads: Option<NonZeroU8>,

    /// How much is logged to stderr [default: info]
    #[arg(long, env = "RINGKV_LOG_LEVEL", value_name = "LEVEL")]
    #[serde(alias = "log_level")]
    pub log_level: Option<LogLevel>,

    /// With json, each line of the log is an object [default: text]
    #[arg(long, env = "RINGKV_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log_format")]
    pub log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl Values {
    /// Fills what is not given from a source of lower rank.
    pub fn or(self, other: Self) -> Self {
        Self {
            name: self.name.or(other.name),
            data_dir: self.data_dir.or(other.data_dir),
            zone: self.zone.or(other.zone),
            weight: self.weight.or(other.weight),
            http: self.http.or(other.http),
            quic: self.quic.or(other.quic),
            advertise: self.advertise.or(other.advertise),
            join: self.join.or(other.join),
            bootstrap_expect: self.bootstrap_expect.or(other.bootstrap_expect),
            replace: self.replace.or(other.replace),
            partitions: self.partitions.or(other.partitions),
            replicas: self.replicas.or(other.replicas),
            secret_file: self.secret_file.or(other.secret_file),
            allow_anonymous: self.allow_anonymous.or(other.allow_anonymous),
            engine: self.engine.or(other.engine),
            cache_size: self.cache_size.or(other.cache_size),
            transfer_rate: self.transfer_rate.or(other.transfer_rate),
            threads: self.threads.or(other.threads),
            resp: self.resp.or(other.resp),
            tls_cert: self.tls_cert.or(other.tls_cert),
            tls_key: self.tls_key.or(other.tls_key),
            log_format: self.log_format.or(other.log_format),
            log_level: self.log_level.or(other.log_level),
        }
    }

    pub(super) fn data_dir(&self) -> &Path {
        self.data_dir.as_deref().unwrap_or(Path::new("ringkv-data"))
    }

    pub(super) fn cache_bytes(&self) -> Result<u64, NodeError> {
        at_least(
            "cache-size",
            self.cache_size.unwrap_or(ByteSize::mib(256)),
            ByteSize::mib(1),
        )
    }

    pub(super) fn tuning(&self) -> Result<Tuning, NodeError> {
        let default = Tuning::default();
        let rate = self
            .transfer_rate
            .unwrap_or(ByteSize(default.transfer_rate));
        Ok(Tuning {
            transfer_rate: at_least("transfer-rate", rate, ByteSize::kib(1))?,
            ..default
        })
    }

    pub(super) fn formation(&self) -> Result<Formation, NodeError> {
        let seeds = self
            .join
            .iter()
            .flatten()
            .map(|seed| reachable("join", seed))
            .collect::<Result<Vec<_>, _>>()?;
        for (name, given) in [
            ("bootstrap-expect", self.bootstrap_expect.is_some()),
            ("replace", self.replace.is_some()),
        ] {
            if given && seeds.is_empty() {
                return Err(NodeError::setting(format!(
                    "--{name} needs --join, to find the other nodes"
                )));
            }
        }
        Ok(Formation {
            seeds,
            bootstrap_expect: self.bootstrap_expect,
            replace: self.replace.clone(),
            partitions: self.partitions.unwrap_or(1024),
            replicas: self.replicas.unwrap_or(3),
        })
    }

    pub(super) fn profile(&self, quic: SocketAddr) -> Result<Profile, NodeError> {
        let address = match &self.advertise {
            Some(address) => reachable("advertise", address)?,
            None if quic.ip().is_unspecified() => {
                let detail = format!(
                    "peers cannot dial --quic {quic}: add --advertise with this machine's HOST:PORT"
                );
                return Err(NodeError::setting(detail));
            }
            None => quic.to_string(),
        };
        Ok(Profile {
            name: self.name.clone(),
            zone: self.zone.clone(),
            weight: self.weight,
            address,
        })
    }

    /// The library's own message quotes the line, which may hold a misplaced secret.
    pub(super) fn from_toml(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let number = text
                .bytes()
                .take(error.span().unwrap_or_default().start)
                .filter(|&byte| byte == b'\n')
                .count();
            let key = text
                .lines()
                .nth(number)
                .and_then(|line| line.split_once('='))
                .map(|(key, _)| key.trim());
            let key = key
                .filter(|key| key.len() < 24)
                .map(|key| format!(" ({})", key.escape_debug()));
            format!(
                "line {}{}: {}",
                number + 1,
                key.unwrap_or_default(),
                error.message()
            )
        })
    }
}

pub(super) fn read_text(path: &Path) -> io::Result<String> {
    const LIMIT: u64 = 1 << 20;
    let text = io::read_to_string(File::open(path)?.take(LIMIT))?;
    if text.len() as u64 == LIMIT {
        Err(io::ErrorKind::FileTooLarge.into())
    } else {
        Ok(text)
    }
}

fn at_least(name: &str, size: ByteSize, least: ByteSize) -> Result<u64, NodeError> {
    if size < least {
        return Err(NodeError::setting(format!(
            "--{name} is {size}, and must be at least {least}"
        )));
    }
    Ok(size.as_u64())
}

fn reachable(name: &str, address: &str) -> Result<String, NodeError> {
    dialable(address).map_err(|reason| NodeError::setting(format!("--{name} {reason}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::{Core, Settings};

    #[test]
    fn the_examples_load_also_with_every_commented_setting_in_force() {
        let examples: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config"))
            .unwrap()
            .collect();
        assert!(!examples.is_empty());
        for example in examples {
            let path = example.unwrap().path();
            if path.extension().is_none_or(|extension| extension != "toml") {
                continue;
            }
            let uncommented = read_text(&path)
                .unwrap()
                .replace("\n#", "\n")
                .replace("\n ", "\n#");
            for values in [
                Settings::from_file(&path).unwrap().values,
                Values::from_toml(&uncommented).unwrap(),
            ] {
                values.tuning().unwrap();
                values.cache_bytes().unwrap();
                let profile = values.profile(DEFAULT_ADDRESS.parse().unwrap()).unwrap();
                Core::check(&profile, &values.formation().unwrap()).unwrap();
            }
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let values =
            Values::from_toml("\u{feff}name = \"n1\"  \r\ncache_size = \"1 GiB\"\r\n\r\n").unwrap();
        assert_eq!(
            (values.name.as_deref(), values.cache_bytes().unwrap()),
            (Some("n1"), 1 << 30)
        );
    }

    #[test]
    fn an_error_names_the_line_and_key_but_no_secret() {
        let error = Values::from_toml("name = \"n1\"\nsecret = \"hunter2\"\n").unwrap_err();
        assert!(
            error.starts_with("line 2 (secret): unknown field") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
