//! The settings as the operator gave them, before defaults and checks.
//!
//! One struct serves for flags, environment variables and the TOML file.

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use serde::Deserialize;

use super::{Formation, MemberSettings, NodeError, Tuning};
use crate::cluster::Release;
use crate::storage::EngineKind;
use crate::transport::dialable;

/// For HTTP over TCP, and for QUIC over UDP.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";

/// Every setting, as given. The comments are the text of `ringkv serve --help`.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RawSettings {
    /// This node's name, unique in the cluster [default: the stored one, or one made from its id]
    #[arg(long, env = "RINGKV_NAME")]
    pub name: Option<String>,

    /// Where the node keeps its data and identity [default: ringkv-data]
    #[arg(long, env = "RINGKV_DATA_DIR", value_name = "DIR")]
    #[serde(alias = "data_dir")]
    pub data_dir: Option<PathBuf>,

    /// Its data centre. It never changes, and holds only the namespaces that ask for it [default: default]
    #[arg(long, env = "RINGKV_REGION", value_name = "NAME")]
    pub region: Option<String>,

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

    /// The TCP address for Memcached's protocols, which serve the namespace `memcached` [default: off]
    #[arg(long, env = "RINGKV_MEMCACHED", value_name = "ADDR")]
    pub memcached: Option<String>,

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

    /// Make the namespace `default` of a new cluster transactional
    #[arg(long, env = "RINGKV_TRANSACTIONS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub transactions: Option<bool>,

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

    /// Keep the cluster at its level, so that nodes can go back to the previous release
    #[arg(long, env = "RINGKV_HOLD_UPGRADE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[serde(alias = "hold_upgrade")]
    pub hold_upgrade: Option<bool>,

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

impl RawSettings {
    /// Takes each setting that is not given here from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            name: self.name.or(other.name),
            data_dir: self.data_dir.or(other.data_dir),
            region: self.region.or(other.region),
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
            transactions: self.transactions.or(other.transactions),
            secret_file: self.secret_file.or(other.secret_file),
            allow_anonymous: self.allow_anonymous.or(other.allow_anonymous),
            hold_upgrade: self.hold_upgrade.or(other.hold_upgrade),
            engine: self.engine.or(other.engine),
            cache_size: self.cache_size.or(other.cache_size),
            transfer_rate: self.transfer_rate.or(other.transfer_rate),
            threads: self.threads.or(other.threads),
            resp: self.resp.or(other.resp),
            memcached: self.memcached.or(other.memcached),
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
        let size = self.cache_size.unwrap_or(ByteSize::mib(256));
        at_least("cache-size", size, ByteSize::mib(1))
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
            .map(|seed| parse_address("join", seed))
            .collect::<Result<Vec<_>, _>>()?;

        let need_seeds = [
            ("bootstrap-expect", self.bootstrap_expect.is_some()),
            ("replace", self.replace.is_some()),
        ];
        for (name, given) in need_seeds {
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
            transactions: self.transactions.unwrap_or(false),
        })
    }

    /// `quic` is the address that the node listens on, which peers dial unless another is
    /// advertised.
    pub(super) fn member(&self, quic: SocketAddr) -> Result<MemberSettings, NodeError> {
        let address = match &self.advertise {
            Some(address) => parse_address("advertise", address)?,
            None if quic.ip().is_unspecified() => {
                let detail = format!(
                    "peers cannot dial --quic {quic}: add --advertise with this machine's HOST:PORT"
                );
                return Err(NodeError::setting(detail));
            }
            None => quic.to_string(),
        };
        Ok(MemberSettings {
            name: self.name.clone(),
            region: self.region.clone(),
            zone: self.zone.clone(),
            weight: self.weight,
            address,
            release: Release {
                holds_upgrade: self.hold_upgrade.unwrap_or(false),
                ..Release::default()
            },
        })
    }

    pub(super) fn from_toml(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| describe_toml_error(text, &error))
    }
}

/// Reads a small text file. The limit keeps a wrong path, such as `/dev/zero`, from filling memory.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    const LIMIT: u64 = 1 << 20;
    let text = io::read_to_string(File::open(path)?.take(LIMIT))?;
    if text.len() as u64 == LIMIT {
        Err(io::ErrorKind::FileTooLarge.into())
    } else {
        Ok(text)
    }
}

/// Names the line and its key. The library's own message would quote the whole line, which may hold
/// a misplaced secret.
fn describe_toml_error(text: &str, error: &toml::de::Error) -> String {
    // Anything longer is no setting's name, and could be a secret.
    const MAX_KEY_LENGTH: usize = 23;

    let offset = error.span().unwrap_or_default().start;
    let lines_before = text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    let line = text.lines().nth(lines_before).unwrap_or_default();
    let key = line.split_once('=').map(|(key, _)| key.trim());

    let number = lines_before + 1;
    let message = error.message();
    match key {
        Some(key) if key.len() <= MAX_KEY_LENGTH => {
            format!("line {number} ({}): {message}", key.escape_debug())
        }
        _ => format!("line {number}: {message}"),
    }
}

fn at_least(name: &str, size: ByteSize, min: ByteSize) -> Result<u64, NodeError> {
    if size < min {
        return Err(NodeError::setting(format!(
            "--{name} is {size}, and must be at least {min}"
        )));
    }
    Ok(size.as_u64())
}

fn parse_address(name: &str, address: &str) -> Result<String, NodeError> {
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
            // A setting is commented out as `#name`, and prose begins with `# `.
            let uncommented = read_text(&path)
                .unwrap()
                .replace("\n#", "\n")
                .replace("\n ", "\n#");
            for raw in [
                Settings::from_file(&path).unwrap().raw,
                RawSettings::from_toml(&uncommented).unwrap(),
            ] {
                raw.tuning().unwrap();
                raw.cache_bytes().unwrap();
                let member = raw.member(DEFAULT_ADDRESS.parse().unwrap()).unwrap();
                Core::check(&member, &raw.formation().unwrap()).unwrap();
            }
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let raw =
            RawSettings::from_toml("\u{feff}name = \"n1\"  \r\ncache_size = \"1 GiB\"\r\n\r\n")
                .unwrap();
        assert_eq!(
            (raw.name.as_deref(), raw.cache_bytes().unwrap()),
            (Some("n1"), 1 << 30)
        );
    }

    #[test]
    fn an_error_names_the_line_and_key_but_no_secret() {
        let error = RawSettings::from_toml("name = \"n1\"\nsecret = \"hunter2\"\n").unwrap_err();
        assert!(
            error.starts_with("line 2 (secret): unknown field") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
