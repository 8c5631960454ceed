//! Access tokens, and what they permit.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A token's name and rights, without its secret text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub access: Permission,
    /// The namespaces that it applies to. Empty means all, also those that are created later.
    #[serde(default)]
    pub namespaces: Vec<String>,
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
    /// Whether the token has this permission on `namespace`, or with `None` on every namespace.
    pub fn allows(&self, permission: Permission, namespace: Option<&str>) -> bool {
        let is_named = |name: &String| Some(name.as_str()) == namespace;
        let covers_namespace = self.namespaces.is_empty() || self.namespaces.iter().any(is_named);
        self.access >= permission && covers_namespace
    }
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
