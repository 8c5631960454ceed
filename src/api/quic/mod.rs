//! The APIs on a node's QUIC port: the native one, and HTTP/3.

#[cfg(test)]
mod client_tests;
mod h3_guard;
mod http3;
mod native;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;

use super::{Access, InFlight};
use crate::quic::endpoint::HTTP3_ALPN;
use crate::transport::quic::QuicNetwork;

/// How long a client may take over its login, or over the head of a request.
const PATIENCE: Duration = Duration::from_secs(10);

/// Serves clients until the network is closed. `router` is the HTTP API.
pub fn serve(network: &QuicNetwork, access: Access, router: Router, in_flight: InFlight) {
    network.serve_clients(Arc::new(move |alpn, connection| match alpn {
        HTTP3_ALPN => http3::serve(connection, router.clone(), in_flight.clone()).boxed(),
        _ => native::serve(connection, access.clone(), in_flight.clone()).boxed(),
    }));
}
