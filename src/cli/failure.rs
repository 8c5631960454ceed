//! Why a command failed, and the exit status and message for each reason.

use std::process::ExitCode;

use super::output::say;
use crate::{Applied, Code, Error, NodeError};

/// Why a command does not exit with 0.
#[derive(Debug)]
pub(super) enum Failure {
    NotFound,
    Usage(String),
    Other(String),
    /// The key has this many siblings.
    Siblings(usize),
}

impl Failure {
    /// Prints the message to stderr, and returns the exit status.
    pub(super) fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::NotFound => (1, "the key does not exist".into()),
            Self::Usage(message) => (2, format!("error: {message}")),
            Self::Other(message) => (3, format!("error: {message}")),
            Self::Siblings(count) => (
                4,
                format!(
                    "the key has {count} siblings: put their merged value with --context to replace them"
                ),
            ),
        };
        say(message);
        ExitCode::from(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.applied == Applied::Unknown {
            return Self::Other(format!("{} (it may have taken effect)", error.detail));
        }
        match error.code {
            Code::KeyNotFound => Self::NotFound,
            Code::BadRequest | Code::BadContext | Code::BadQuorum => Self::Usage(error.detail),
            _ => Self::Other(error.detail),
        }
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        if error.is_bad_setting() {
            Self::Usage(error.to_string())
        } else {
            Self::Other(error.to_string())
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}
