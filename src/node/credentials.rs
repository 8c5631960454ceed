//! The cluster secret and public certificate in a data directory.
//!
//! The secret is stored however it was given, so that a node can resume from its directory alone.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

use super::values::read_text;
use super::{NodeError, Settings, Values};
use crate::quic::Secret;
use crate::quic::tls::{certificates, normalize_pem, provider};

pub const SECRET_FILE: &str = "secret";

pub(super) struct Credentials {
    pub secret: Secret,
    generated: bool,
}

impl Credentials {
    /// Takes the given secret, else the stored one, else for a founder a new one. It writes nothing.
    pub fn choose(settings: &Settings, founds: bool) -> Result<Self, NodeError> {
        let stored = settings.values.data_dir().join(SECRET_FILE);
        let secret = match (&settings.secret, &settings.values.secret_file) {
            (Some(text), _) => Secret::new(text).map_err(NodeError::setting)?,
            (None, Some(path)) => read(path)?,
            (None, None) if stored.exists() => read(&stored)?,
            (None, None) if founds => {
                return Ok(Self {
                    secret: Secret::generate(),
                    generated: true,
                });
            }
            (None, None) => {
                return Err(NodeError::setting(format!(
                    "--join needs the cluster secret: {HOW}"
                )));
            }
        };
        Ok(Self {
            secret,
            generated: false,
        })
    }

    /// A member keeps the secret that its peers know. A node that never got in may try another.
    pub fn store(&self, dir: &Path, is_member: bool) -> Result<(), NodeError> {
        let path = dir.join(SECRET_FILE);
        if is_member && self.generated {
            return Err(NodeError::setting(format!(
                "the cluster secret is missing from {}: {HOW}",
                path.display()
            )));
        }
        if is_member && read(&path).is_ok_and(|stored| !self.secret.matches(stored.expose())) {
            return Err(NodeError::setting(format!(
                "the secret is not this cluster's, which is in {}. To change it, delete that file on every node",
                path.display()
            )));
        }
        write(
            dir,
            SECRET_FILE,
            &format!("{}\n", self.secret.expose()),
            0o600,
        )?;
        write(dir, "ca.pem", &self.secret.ca_pem(), 0o644)?;
        if self.generated {
            tracing::info!(
                "generated a cluster secret in {}: other nodes need it to join",
                path.display()
            );
        }
        Ok(())
    }
}

/// The operator's certificate for clients, if there is one.
pub(super) fn public_certificate(values: &Values) -> Result<Option<Arc<CertifiedKey>>, NodeError> {
    let (chain, key) = match (&values.tls_cert, &values.tls_key) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        _ => return Err(NodeError::setting("--tls-cert and --tls-key go together")),
    };
    let wrong = |flag, path: &Path, cause: String| {
        NodeError::setting(format!("--{flag} {}: {cause}", path.display()))
    };
    let read = |flag, path| read_text(path).map_err(|cause| wrong(flag, path, cause.to_string()));
    let certificates = certificates(read("tls-cert", chain)?.as_bytes())
        .map_err(|cause| wrong("tls-cert", chain, cause.to_string()))?;
    // The library's message could quote the file.
    let private = PrivateKeyDer::from_pem_slice(&normalize_pem(read("tls-key", key)?.as_bytes()))
        .map_err(|_| {
        wrong(
            "tls-key",
            key,
            "it holds no PEM private key without a passphrase".into(),
        )
    })?;
    let both = CertifiedKey::from_der(certificates, private, &provider());
    Ok(Some(
        both.map_err(|cause| {
            wrong(
                "tls-key",
                key,
                format!("it cannot be used with --tls-cert: {cause}"),
            )
        })?
        .into(),
    ))
}

const HOW: &str = "give --secret-file or set RINGKV_SECRET";

fn read(path: &Path) -> Result<Secret, NodeError> {
    let secret = read_text(path)
        .map_err(|error| error.to_string())
        .and_then(|text| Secret::new(&text).map_err(|error| error.to_string()));
    secret.map_err(|cause| NodeError::setting(format!("secret file {}: {cause}", path.display())))
}

/// Replaces a file in one step. One that is right already is left alone, as the disk may be full.
fn write(dir: &Path, name: &str, text: &str, mode: u32) -> Result<(), NodeError> {
    let (path, draft) = (dir.join(name), dir.join(format!(".{name}.new")));
    if read_text(&path).is_ok_and(|stored| stored == text) {
        return Ok(());
    }
    let replace = || -> io::Result<()> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(dir)?.sync_all()
    };
    replace()
        .map_err(|error| NodeError::failed(format!("cannot write {}: {error}", path.display())))
}
