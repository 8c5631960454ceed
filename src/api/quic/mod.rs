//! The APIs on a node's QUIC port.

pub mod wire;
