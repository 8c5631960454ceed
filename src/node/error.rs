//! Why a node could not start or go on.

#![warn(missing_docs)]

use std::fmt::Display;

/// Why a [`Node`](crate::Node) could not start or go on. Its text names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct NodeError {
    detail: String,
    bad_setting: bool,
}

impl NodeError {
    /// The settings are wrong in themselves.
    pub(crate) fn setting(detail: impl Display) -> Self {
        Self {
            detail: detail.to_string(),
            bad_setting: true,
        }
    }

    /// Any other cause, such as a port that is in use.
    pub(crate) fn failed(detail: impl Display) -> Self {
        Self {
            detail: detail.to_string(),
            bad_setting: false,
        }
    }

    /// Whether the settings are wrong in themselves, so that trying again cannot help.
    pub fn is_bad_setting(&self) -> bool {
        self.bad_setting
    }
}
