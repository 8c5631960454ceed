//! Access tokens, and what they permit.

use std::fmt;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

/// A token's name and rights, without its secret text.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub access: Permission,
    /// The namespaces that it applies to. Empty means all, also those that are created later.
    #[serde(default)]
    pub namespaces: Vec<String>,
    /// It applies only to the keys that begin with this.
    #[serde(default)]
    pub prefix: Option<String>,
    /// If there are any, it applies only to maps, and to their fields that begin with one of these.
    #[serde(default)]
    pub families: Vec<String>,
}

/// The part of a namespace that a token is limited to. What is empty limits nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub prefix: String,
    pub families: Vec<String>,
}

/// A token with no limits has the fields that it has in release 1.
impl Serialize for Token {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let count = if self.is_limited() { 5 } else { 3 };
        let mut fields = serializer.serialize_struct("Token", count)?;
        fields.serialize_field("name", &self.name)?;
        fields.serialize_field("access", &self.access)?;
        fields.serialize_field("namespaces", &self.namespaces)?;
        if self.is_limited() {
            fields.serialize_field("prefix", &self.prefix)?;
            fields.serialize_field("families", &self.families)?;
        }
        fields.end()
    }
}

/// What a token may do. Each permission includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "server", schemars(rename = "Level"))]
pub enum Permission {
    Read,
    Write,
    Admin,
}

impl Token {
    /// With no limits within its namespaces.
    pub fn new(name: String, access: Permission, namespaces: Vec<String>) -> Self {
        Self {
            name,
            access,
            namespaces,
            prefix: None,
            families: Vec::new(),
        }
    }

    pub fn is_limited(&self) -> bool {
        self.prefix.is_some() || !self.families.is_empty()
    }

    pub fn limits(&self) -> Option<Limits> {
        self.is_limited().then(|| Limits {
            prefix: self.prefix.clone().unwrap_or_default(),
            families: self.families.clone(),
        })
    }

    /// Whether the token has this permission on `namespace`, or with `None` on every namespace.
    pub fn allows(&self, permission: Permission, namespace: Option<&str>) -> bool {
        let is_named = |name: &String| Some(name.as_str()) == namespace;
        let covers_namespace = self.namespaces.is_empty() || self.namespaces.iter().any(is_named);
        self.access >= permission && covers_namespace
    }
}

/// A token as a cluster and a backup keep it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredToken {
    /// SHA-256 of the secret text.
    pub hash: [u8; 32],
    pub about: Token,
}

/// A token that has just been created, with its secret text.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
pub struct NewToken {
    /// The secret text. It is not stored, and cannot be shown again.
    pub token: String,
    pub about: Token,
}

/// Leaves out the secret text.
impl fmt::Debug for NewToken {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.about.fmt(f)
    }
}
