//! What a token permits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub access: Permission,
    /// None means all, also those that are created later.
    #[serde(default)]
    pub namespaces: Vec<String>,
}

/// Each includes those before it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Level")]
pub enum Permission {
    Read,
    Write,
    Admin,
}

impl Token {
    /// With `None`, whether it has that level on every namespace.
    pub fn allows(&self, level: Permission, namespace: Option<&str>) -> bool {
        self.access >= level
            && (self.namespaces.is_empty()
                || self
                    .namespaces
                    .iter()
                    .any(|own| Some(own.as_str()) == namespace))
    }
}
