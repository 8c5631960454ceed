//! Why a call over the network failed.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetError {
    /// The call never left this node.
    #[error("{0}")]
    NotSent(String),
    /// The other end is not whom we want: another secret, cluster, node or protocol. Nothing was sent.
    #[error("{0}")]
    HandshakeMismatch(String),
    /// The call may or may not have been handled.
    #[error("{0}")]
    Lost(String),
}
