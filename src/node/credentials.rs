//! Finds and stores the cluster secret, and reads the operator's TLS certificate.
//!
//! The secret is stored however it was given, so that a node can resume from its directory alone.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

use super::raw_settings::read_text;
use super::{Formation, NodeError, RawSettings, Settings};
use crate::quic::Secret;
use crate::quic::tls::{certificates, normalize_pem, provider};

/// The secret's file name in a data directory.
pub const SECRET_FILE: &str = "secret";
const SECRET_ADVICE: &str = "give --secret-file or set RINGKV_SECRET";

pub(super) struct Credentials {
    secret: Secret,
    /// The secret is new, since none was given or stored.
    generated: bool,
}

impl Credentials {
    /// Takes the given secret, else the stored one, else for a founder a new one. It writes
    /// nothing.
    pub fn choose(settings: &Settings, formation: &Formation) -> Result<Self, NodeError> {
        let is_founder = formation.seeds.is_empty();
        let stored = settings.raw.data_dir().join(SECRET_FILE);
        let secret = match (&settings.secret, &settings.raw.secret_file) {
            (Some(text), _) => Secret::new(text).map_err(NodeError::setting)?,
            (None, Some(path)) => read_secret(path)?,
            (None, None) if stored.exists() => read_secret(&stored)?,
            (None, None) if is_founder => {
                return Ok(Self {
                    secret: Secret::generate(),
                    generated: true,
                });
            }
            (None, None) => {
                return Err(NodeError::setting(format!(
                    "--join needs the cluster secret: {SECRET_ADVICE}"
                )));
            }
        };
        Ok(Self {
            secret,
            generated: false,
        })
    }

    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// Refuses any secret but the stored one. This is for a member, whose peers know only that one.
    /// A node that never got into a cluster may try another.
    pub fn check_unchanged(&self, dir: &Path) -> Result<(), NodeError> {
        let path = dir.join(SECRET_FILE);
        if self.generated {
            return Err(NodeError::setting(format!(
                "the cluster secret is missing from {}: {SECRET_ADVICE}",
                path.display()
            )));
        }
        if read_secret(&path).is_ok_and(|stored| !self.secret.matches(stored.expose())) {
            return Err(NodeError::setting(format!(
                "the secret is not this cluster's, which is in {}. To change it, delete that file on every node",
                path.display()
            )));
        }
        Ok(())
    }

    /// Writes the secret, and the cluster's public certificate, into the data directory.
    pub fn store(&self, dir: &Path) -> Result<(), NodeError> {
        let secret = format!("{}\n", self.secret.expose());
        replace_file(dir, SECRET_FILE, &secret, 0o600)?;
        replace_file(dir, "ca.pem", &self.secret.ca_pem(), 0o644)?;
        if self.generated {
            tracing::info!(
                "generated a cluster secret in {}: other nodes need it to join",
                dir.join(SECRET_FILE).display()
            );
        }
        Ok(())
    }
}

/// The operator's certificate for clients, if there is one.
pub(super) fn public_certificate(raw: &RawSettings) -> Result<Option<CertifiedKey>, NodeError> {
    let (chain_path, key_path) = match (&raw.tls_cert, &raw.tls_key) {
        (None, None) => return Ok(None),
        (Some(chain_path), Some(key_path)) => (chain_path, key_path),
        _ => return Err(NodeError::setting("--tls-cert and --tls-key go together")),
    };
    let bad_chain = |cause: &dyn Display| {
        NodeError::setting(format!("--tls-cert {}: {cause}", chain_path.display()))
    };
    let bad_key = |cause: &dyn Display| {
        NodeError::setting(format!("--tls-key {}: {cause}", key_path.display()))
    };

    let chain_pem = read_text(chain_path).map_err(|cause| bad_chain(&cause))?;
    let chain = certificates(chain_pem.as_bytes()).map_err(|cause| bad_chain(&cause))?;

    let key_pem = read_text(key_path).map_err(|cause| bad_key(&cause))?;
    // The library's message is left out, since it could quote the key.
    let key = PrivateKeyDer::from_pem_slice(&normalize_pem(key_pem.as_bytes()))
        .map_err(|_| bad_key(&"it holds no PEM private key without a passphrase"))?;

    let certified_key = CertifiedKey::from_der(chain, key, &provider())
        .map_err(|cause| bad_key(&format!("it cannot be used with --tls-cert: {cause}")))?;
    Ok(Some(certified_key))
}

fn read_secret(path: &Path) -> Result<Secret, NodeError> {
    let invalid = |cause: &dyn Display| {
        NodeError::setting(format!("secret file {}: {cause}", path.display()))
    };
    let text = read_text(path).map_err(|cause| invalid(&cause))?;
    Secret::new(&text).map_err(|cause| invalid(&cause))
}

/// Replaces a file atomically. One that has this text already is left alone, as the disk may be
/// full.
fn replace_file(dir: &Path, name: &str, text: &str, mode: u32) -> Result<(), NodeError> {
    let path = dir.join(name);
    if read_text(&path).is_ok_and(|stored| stored == text) {
        return Ok(());
    }

    let temporary = dir.join(format!(".{name}.new"));
    let replace = || -> io::Result<()> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&temporary)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary, &path)?;
        File::open(dir)?.sync_all()
    };
    replace()
        .map_err(|error| NodeError::failed(format!("cannot write {}: {error}", path.display())))
}
