//! A change of the cluster secret.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// The new secret.
    pub secret: String,
    /// For how long QUIC clients are still shown a certificate from the old one.
    pub grace: Duration,
}

/// What came of a rotation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rotated {
    /// The members that were down, and still have the old secret.
    pub missed: Vec<String>,
}

/// Leaves out the secret.
impl fmt::Debug for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Rotation")
            .field("grace", &self.grace)
            .finish_non_exhaustive()
    }
}
