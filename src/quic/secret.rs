//! The cluster secret, and the keys that follow from it.
//!
//! Every holder of the secret derives the same certificate authority, and signs a certificate of its
//! own with it. So there is nothing to distribute or renew but the secret. Clients get only the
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

/// The name in every node's certificate. Addresses change, so they are not in it.
pub const SERVER_NAME: &str = "ringkv";

const MIN_CHARS: usize = 32;

/// What comes before the 32 bytes of an Ed25519 private key in PKCS #8 (RFC 8410, section 10.3).
const ED25519_PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// What makes a process a peer of the others.
#[derive(Clone)]
pub struct Secret {
    text: Arc<str>,
    key: hmac::Key,
    /// Lets a guess be compared in constant time.
    tag: hmac::Tag,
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
        match text.chars().count() {
            _ if text.contains(char::is_control) => Err(SecretError::NotText),
            count @ ..MIN_CHARS => Err(SecretError::Short(count)),
            _ => Ok(Self::of(text)),
        }
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "a secret must not come from a seed"
    )]
    pub fn generate() -> Self {
        Self::of(
            &BASE64_URL_SAFE_NO_PAD
                .encode(rand::random::<[u8; 33]>())
                .replace('-', "_"),
        )
    }

    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The time that this takes says nothing about the secret.
    pub fn matches(&self, text: &str) -> bool {
        hmac::verify(
            &self.key,
            &[b"token:", text.as_bytes()].concat(),
            self.tag.as_ref(),
        )
        .is_ok()
    }

    /// The public certificate by which clients know the cluster. It is the same on every node.
    pub fn ca_pem(&self) -> String {
        self.authority().pem()
    }

    /// 32 bytes that reveal neither the secret nor the bytes for another purpose.
    pub fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&self.key, purpose.as_bytes())
    }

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
            authority: authority.der().clone(),
            certificate,
            key: key.into(),
        })
    }

    fn of(text: &str) -> Self {
        let extracted = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, b"ringkv secret"),
            text.as_bytes(),
        );
        let key = hmac::Key::new(hmac::HMAC_SHA256, extracted.as_ref());
        let tag = hmac::sign(&key, &[b"token:", text.as_bytes()].concat());
        Self {
            text: text.into(),
            key,
            tag,
        }
    }

    /// Ed25519 signs without randomness, so the certificate comes out the same each time.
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

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What one process shows in its TLS handshakes, and whom it trusts.
pub struct Credentials {
    pub authority: CertificateDer<'static>,
    pub certificate: CertificateDer<'static>,
    pub key: PrivateKeyDer<'static>,
}
