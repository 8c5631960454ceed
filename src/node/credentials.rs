//! Finds and stores the cluster secret, and reads the operator's TLS certificate.
//!
//! The secret is stored however it was given, so that a node can resume from its directory alone.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

use super::raw_settings::read_text;
use super::rotation_state::{OldAndNew, RotationState};
use super::{Formation, NodeError, RawSettings, Settings};
use crate::Error;
use crate::quic::tls::{certificates, normalize_pem, provider};
use crate::quic::{Secret, Secrets};
use crate::transport::RotationStep;

/// The secret's file name in a data directory.
pub const SECRET_FILE: &str = "secret";
const ROTATION_FILE: &str = "rotation";
const SECRET_ADVICE: &str = "give --secret-file or set RINGKV_SECRET";

#[derive(Clone)]
pub(super) struct Credentials {
    secret: Secret,
    /// The secret is new, since none was given or stored.
    generated: bool,
    rotation: RotationState,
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
                    rotation: RotationState::default(),
                });
            }
            (None, None) => {
                return Err(NodeError::setting(format!(
                    "--join needs the cluster secret: {SECRET_ADVICE}"
                )));
            }
        };
        Self::resume(secret, settings.raw.data_dir())
    }

    /// A service file may still give a secret from before a rotation, which must not keep the node from starting.
    fn resume(given: Secret, dir: &Path) -> Result<Self, NodeError> {
        // Otherwise the secret has been changed by hand, and the earlier ones must not come back.
        let rotation = Some(read_rotation(dir)?)
            .filter(|it| it.knows(&given))
            .unwrap_or_default();
        let stored = read_secret(&dir.join(SECRET_FILE)).ok();
        let stored = stored.filter(|it| rotation.knows(it) && *it != given);
        if stored.is_some() {
            tracing::warn!(
                "the given secret is not the one that a rotation has left in the data directory, so it is ignored"
            );
        }
        if rotation.under_way.is_some() {
            tracing::warn!(
                "a rotation of the secret is unfinished here: run `ringkv secret rotate` again, and if the other members \
                 have finished it, first start this one with the new secret and without the file `{SECRET_FILE}`"
            );
        }
        Ok(Self {
            secret: stored.unwrap_or(given),
            generated: false,
            rotation,
        })
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::from(&self.secret);
        if let Some(OldAndNew { old, new }) = self.rotation.under_way.clone() {
            secrets.trusted = vec![old, new];
        }
        if let Some(grace) = &self.rotation.grace {
            secrets.for_clients = grace.secret.clone();
        }
        secrets
    }

    /// What they are after a step of the rotation to `new`. Each step changes one of the two files with secrets.
    pub fn after(&self, step: RotationStep, new: Secret, grace: Duration) -> Result<Self, Error> {
        let mut next = Self {
            generated: false,
            ..self.clone()
        };
        next.rotation.begin(&self.secret, &new)?;
        if matches!(step, RotationStep::Switch | RotationStep::Finish) {
            next.secret = new;
        }
        if step == RotationStep::Finish {
            next.rotation.finish(grace);
        }
        Ok(next)
    }

    /// `None` unless a grace has just run out.
    pub fn after_grace(&self) -> Option<Self> {
        let mut next = self.clone();
        next.rotation.end_grace_if_over().then_some(next)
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
                "the secret is not this cluster's, which is in {}. Give that one, or if a rotation has passed this node by since, delete that file",
                path.display()
            )));
        }
        Ok(())
    }

    /// Writes the secrets, and the cluster's public certificates, into the data directory.
    pub fn store(&self, dir: &Path) -> Result<(), NodeError> {
        if !self.rotation.is_empty() || dir.join(ROTATION_FILE).exists() {
            let rotation = serde_json::to_string(&self.rotation).map_err(NodeError::failed)?;
            replace_file(dir, ROTATION_FILE, &rotation, 0o600)?;
        }
        let secret = format!("{}\n", self.secret.expose());
        replace_file(dir, SECRET_FILE, &secret, 0o600)?;
        replace_file(dir, "ca.pem", &self.authorities(), 0o644)?;
        if self.generated {
            tracing::info!(
                "generated a cluster secret in {}: other nodes need it to join",
                dir.join(SECRET_FILE).display()
            );
        }
        Ok(())
    }

    /// Those that clients are shown now, and will be.
    fn authorities(&self) -> String {
        let Secrets {
            trusted,
            for_clients,
            ..
        } = self.secrets();
        let later = trusted.iter().filter(|it| **it != for_clients);
        [&for_clients]
            .into_iter()
            .chain(later)
            .map(Secret::ca_pem)
            .collect()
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

fn read_rotation(dir: &Path) -> Result<RotationState, NodeError> {
    let path = dir.join(ROTATION_FILE);
    if !path.exists() {
        return Ok(RotationState::default());
    }
    // The parser's message is left out, since it could quote a secret.
    let state = read_text(&path)
        .ok()
        .and_then(|text| serde_json::from_str(&text).ok());
    state.ok_or_else(|| {
        NodeError::setting(format!(
            "{} cannot be read; delete it to go on with one secret",
            path.display()
        ))
    })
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
