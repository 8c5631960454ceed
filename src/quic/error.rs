//! Why a call over the network failed.

/// Why a call got no reply, and whether it may have been handled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetError {
    /// The call never left this process, so it is safe to resend.
    #[error("{0}")]
    NotSent(String),
    /// The other end has another secret, cluster, node id or protocol than expected. Nothing was
    /// sent.
    #[error("{0}")]
    HandshakeMismatch(String),
    /// The call may or may not have been handled.
    #[error("{0}")]
    Lost(String),
}
