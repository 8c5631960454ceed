//! The cluster secret, and the keys that follow from it.
//!
//! Every holder of the secret derives the same certificate authority, and signs a certificate of
//! its own with it. So there is nothing to distribute or renew but the secret. Clients get only the
//! authority's public certificate.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use ring::hmac;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use xxhash_rust::xxh3::xxh3_64;

use super::tls::SERVER_NAME;

const MIN_CHARS: usize = 32;

/// What comes before the 32 bytes of an Ed25519 private key in PKCS #8 (RFC 8410, section 10.3).
const ED25519_PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The cluster secret. Whoever holds it can act as a node, and is an administrator.
#[derive(Clone)]
pub struct Secret {
    text: Arc<str>,
    /// Extracted from the text. Every other key is derived from it.
    key: hmac::Key,
    /// The HMAC of the text, with which a token is compared in constant time.
    tag: hmac::Tag,
    id: u64,
}

/// The secrets of one node. They differ only during a rotation, and for a while after it.
pub struct Secrets {
    /// By which it proves itself to its peers.
    pub own: Secret,
    /// By which peers and administrators may prove themselves.
    pub trusted: Vec<Secret>,
    /// By which it proves itself to QUIC clients.
    pub for_clients: Secret,
}

impl From<&Secret> for Secrets {
    fn from(only: &Secret) -> Self {
        Self {
            own: only.clone(),
            trusted: vec![only.clone()],
            for_clients: only.clone(),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error("the cluster secret has {0} characters, but needs {MIN_CHARS} or more")]
    Short(usize),
    #[error("the cluster secret must be one line of UTF-8 text, without control characters")]
    NotText,
}

impl Secret {
    /// A byte-order mark and blanks around the text are no part of the secret.
    pub fn new(text: &str) -> Result<Self, SecretError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains(char::is_control) {
            return Err(SecretError::NotText);
        }
        let count = text.chars().count();
        if count < MIN_CHARS {
            return Err(SecretError::Short(count));
        }
        Ok(Self::from_checked(text))
    }

    /// A random secret. It has no `-`, so that a command line never takes it for an option.
    #[expect(
        clippy::disallowed_methods,
        reason = "a secret must not come from a seed"
    )]
    pub fn generate() -> Self {
        let text = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 33]>());
        Self::from_checked(&text.replace('-', "_"))
    }

    /// The secret's text, which must not reach a log.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Whether a token is this secret. The time that this takes says nothing about the secret.
    pub fn matches(&self, text: &str) -> bool {
        hmac::verify(&self.key, &token_message(text), self.tag.as_ref()).is_ok()
    }

    /// Tells it from other secrets, and reveals nothing of it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The public certificate by which clients know the cluster. It is the same on every node.
    pub fn ca_pem(&self) -> String {
        self.authority().pem()
    }

    pub(super) fn ca(&self) -> CertificateDer<'static> {
        self.authority().der().clone()
    }

    /// 32 bytes that reveal neither the secret nor the bytes for another purpose.
    pub fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&self.key, purpose.as_bytes())
    }

    /// A new key for this process, with a certificate that the cluster's authority has signed.
    pub fn credentials(&self) -> Result<Credentials, rcgen::Error> {
        let authority = self.authority();
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, "ringkv node");
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        let certificate = params.signed_by(&key, &authority)?.into();
        Ok(Credentials {
            certificate,
            key: key.into(),
        })
    }

    fn from_checked(text: &str) -> Self {
        let salt = hmac::Key::new(hmac::HMAC_SHA256, b"ringkv secret");
        let extracted = hmac::sign(&salt, text.as_bytes());
        let key = hmac::Key::new(hmac::HMAC_SHA256, extracted.as_ref());
        let tag = hmac::sign(&key, &token_message(text));
        Self {
            text: text.into(),
            id: xxh3_64(hmac::sign(&key, b"id").as_ref()),
            key,
            tag,
        }
    }

    /// The cluster's certificate authority. Ed25519 signs without randomness, so its certificate
    /// comes out the same each time.
    fn authority(&self) -> CertifiedIssuer<'static, KeyPair> {
        let pkcs8 = [ED25519_PKCS8, self.derive("authority").as_ref()].concat();
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&pkcs8.into(), &rcgen::PKCS_ED25519)
            .expect("any 32 bytes are an Ed25519 key");
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "ringkv cluster");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        CertifiedIssuer::self_signed(params, key).expect("the parameters are fixed")
    }
}

/// The prefix keeps the HMAC of a token apart from the keys that [`Secret::derive`] gives.
fn token_message(text: &str) -> Vec<u8> {
    [b"token:", text.as_bytes()].concat()
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(other.expose())
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What one process shows in its TLS handshakes.
pub struct Credentials {
    pub certificate: CertificateDer<'static>,
    pub key: PrivateKeyDer<'static>,
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_secret_is_the_same_however_its_file_was_saved() {
        let secret = Secret::new(&format!("\u{feff}{SECRET} \r\n")).unwrap();
        assert_eq!(secret.ca_pem(), Secret::new(SECRET).unwrap().ca_pem());
        assert!(secret.matches(SECRET) && !secret.matches(&SECRET[1..]) && !secret.matches(""));
        assert!(!format!("{secret:?}").contains("0123"));
        assert_eq!(
            Secret::new(&SECRET[1..]).err(),
            Some(SecretError::Short(31))
        );
        assert_eq!(
            Secret::new(&format!("{SECRET}\n{SECRET}")).err(),
            Some(SecretError::NotText)
        );

        let generated = Secret::generate();
        assert_eq!(
            Secret::new(generated.expose()).unwrap().ca_pem(),
            generated.ca_pem()
        );
        assert_ne!(generated.ca_pem(), Secret::generate().ca_pem());
    }
}
